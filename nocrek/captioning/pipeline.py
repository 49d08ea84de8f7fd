"""The one way to caption: `Captioner`, the command line, the server and validation all come through here."""

import os
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice, repeat

import torch
from torch import Tensor

from nocrek.captioning.caption import Alternative, Caption
from nocrek.captioning.constraints import Constraints, resolve
from nocrek.captioning.families import family_of
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.plan import Batch
from nocrek.captioning.pretrained import with_writer
from nocrek.captioning.verdicts import corrected, verdicts_on, without
from nocrek.common.hardware import map_on_cores, pick_device, usable_cores
from nocrek.common.records import Upload
from nocrek.errors import MissingCheckpoint, NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.knowledge.examples import read_photo
from nocrek.language.words import holds, split_words
from nocrek.models.bundle import Model
from nocrek.models.nocrek import NocRek
from nocrek.photos.images import ImageSource, load_image
from nocrek.photos.visibility import is_blank
from nocrek.recognition.recogniser import Recogniser
from nocrek.recognition.sightings import Sighting
from nocrek.vision.photo import MOST_DECODERS, Photo, first_pass
from nocrek.vocabulary.building import build_segment
from nocrek.vocabulary.embedding import EmbeddedEntries, embed_entries
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.sync import VocabularySync, read_knowledge
from nocrek.vocabulary.vocabulary import Part, Vocabulary

BATCH = 32
_ENCODED_AT_ONCE = 8
_BLANK = "a blank picture"


class Pipeline:
    """A model with its image encoder and its knowledge.

    `knowledge` is a store to follow, entries that never change, or None for the default vocabulary.
    `frozen` says that the weights are as a file gave them, and stay so.
    """

    def __init__(
        self, model: Model, knowledge: EntryTable | EmbeddedEntries | None, device: torch.device, frozen: bool = False
    ) -> None:
        self.model, self.device, self.family = model, device, family_of(model)
        self.encoder = Encoder(*model.settings.encoding, device)
        self.recogniser = Recogniser(model, self.encoder.second_look)
        self._sync = (
            VocabularySync(knowledge, model, self.encoder, device) if isinstance(knowledge, EntryTable) else None
        )
        self._fixed = self._vocabulary_of(knowledge) if isinstance(knowledge, EmbeddedEntries) else None
        model.network.to(device)
        if frozen and device.type == "cpu" and isinstance(model.network, NocRek):
            model.network.pack()

    @classmethod
    def open(
        cls,
        model: str | os.PathLike[str] | None = None,
        knowledge: str | os.PathLike[str] | None = None,
        device: str | None = None,
        writer: str | os.PathLike[str] | None = None,
    ) -> "Pipeline":
        """Load a model and open a store by their addresses, with the defaults of `Captioner`."""
        store = None if knowledge is None else EntryTable(knowledge)
        loaded, place = Model.load(model), pick_device(device)
        return cls(with_writer(loaded, os.fspath(writer), place) if writer else loaded, store, place, frozen=True)

    def vocabulary(self) -> Vocabulary:
        """The latest version of the knowledge, with its keys."""
        if self._sync:
            return self._sync.refresh()
        if self._fixed is None:
            self._fixed = self._vocabulary_of(read_knowledge(None, self.encoder))
        return self._fixed

    def _vocabulary_of(self, embedded: EmbeddedEntries) -> Vocabulary:
        parts = (Part(build_segment(embedded, self.model, self.device)),) if embedded.entries else ()
        return Vocabulary(embedded.version, parts)

    def constraints(self, options: CaptionOptions, vocabulary: Vocabulary) -> Constraints:
        """Resolve the options' words against one version of the knowledge."""

        def temporary(entry: Entry) -> Segment:
            return build_segment(embed_entries([entry], self.encoder), self.model, self.device)

        if options.tags is not None and not self.family.takes_tags:
            raise NocrekError("this model retrieves its own words, and takes no tags; require a word instead")
        return resolve(options, vocabulary, self.model, temporary)

    @torch.no_grad()
    def run(self, photos: Iterable[Photo | NocrekError], constraints: Constraints) -> list[Caption | NocrekError]:
        """Caption photos: the first pass, recognition, verdicts, planning and writing. No other code runs these.

        An error in a photo's place is handed on, and a photo whose pixels can no longer be read gets one.
        Constraints that no caption can meet raise it.
        """
        results, arriving = list[Caption | NocrekError](), iter(photos)
        while batch := self._first_pass(islice(arriving, BATCH)):
            captions = self._captions([photo for photo in batch if isinstance(photo, Photo)], constraints)
            results += [captions[photo] if isinstance(photo, Photo) else photo for photo in batch]
        return results

    def _first_pass(self, arriving: Iterator[Photo | NocrekError]) -> list[Photo | NocrekError]:
        """Encode a few photos at a time, while the later ones may still be being read. Returns all that came."""
        batch = []
        while some := list(islice(arriving, max(_ENCODED_AT_ONCE, usable_cores()))):
            photos = [photo for photo in some if isinstance(photo, Photo)]
            blank = [photo for photo in photos if photo.reduced and is_blank(photo.reduced)]
            first_pass(photos, self.encoder.extractor)
            for photo in blank:
                photo.tags = [_BLANK]  # Tags are kept with the regions, so a library's next run knows it too.
            batch += some
        return batch

    def _sightings(
        self, photos: Sequence[Photo], constraints: Constraints
    ) -> dict[Photo, list[Sighting] | NocrekError]:
        gallery, among = constraints.vocabulary.gallery, constraints.recognisable

        def attempt(photo: Photo) -> list[Sighting] | NocrekError:
            try:
                return self.recogniser.sightings(photo, gallery, among)
            except MissingCheckpoint:  # No fault of this photo.
                raise
            except NocrekError as error:
                return error
            finally:
                photo.release()

        on_cpu = self.device.type == "cpu"
        slow = [photo for photo in photos if on_cpu and self.recogniser.needs_second_look(photo, gallery, among)]
        found = dict(zip(slow, map_on_cores(attempt, slow), strict=True))
        return {photo: found[photo] if photo in found else attempt(photo) for photo in photos}

    def _captions(self, photos: Sequence[Photo], constraints: Constraints) -> dict[Photo, Caption | NocrekError]:
        version, results = constraints.vocabulary.version, dict[Photo, Caption | NocrekError]()
        verdicts = {photo: verdicts_on(photo.sha256, constraints.vocabulary) for photo in photos}
        may_say_blank = not (constraints.required or holds(split_words(_BLANK), constraints.forbidden))
        for photo, given in verdicts.items():
            if may_say_blank and _BLANK in photo.tags and all(verdict.answer == "no" for verdict in given.values()):
                alternatives = (Alternative(_BLANK, 0.0),)[: constraints.alternatives]
                results[photo] = Caption(_BLANK, (), (), version, alternatives=alternatives)
        by_rejected = defaultdict[tuple[Entry, ...], dict[Photo, list[Sighting]]](dict)
        for photo, found in self._sightings([photo for photo in verdicts if photo not in results], constraints).items():
            if isinstance(found, NocrekError):
                results[photo] = found
                continue
            rejected = tuple(entry for entry, verdict in verdicts[photo].items() if verdict.answer == "no")
            by_rejected[rejected][photo] = corrected(found, verdicts[photo], constraints)
        for rejected, sightings in by_rejected.items():
            seen = list(sightings)
            regions = torch.stack([photo.regions for photo in seen]).to(self.device, torch.float32)
            batch = Batch(self.model, seen, regions, list(sightings.values()), without(rejected, constraints))
            plans = self.family.plan(batch)
            for photo, plan, draft in zip(seen, plans, self.family.write(batch, plans), strict=True):
                results[photo] = draft if isinstance(draft, NocrekError) else plan.caption(draft, version)
        return results

    def caption_regions(
        self, regions: Tensor, force: bool = True, tags: list[list[str]] | None = None
    ) -> list[Caption]:
        """Caption regions (photos, regions, width) as shards hold them, with the latest knowledge."""
        photos = list(map(Photo, regions, tags or repeat([])))
        return all_captions(self.run(photos, self.constraints(CaptionOptions(force=force), self.vocabulary())))

    def caption_photos(self, images: Iterable[ImageSource], options: CaptionOptions) -> Iterator[Caption | NocrekError]:
        """Yield a caption for each image, or the reason why it has none. All use one version of the knowledge."""
        constraints, remaining = self.constraints(options, self.vocabulary()), iter(images)
        while batch := list(islice(remaining, BATCH)):
            with closing(self.open_photos(batch)) as arriving:
                results = self.run(arriving, constraints)
            yield from results

    def open_photo(self, image: ImageSource | Upload) -> Photo:
        """Decode an image for `run`. Raises NocrekError if it can't be read."""
        sha256, picture, _ = read_photo(image, self.encoder.least_side)
        return Photo(load=partial(load_image, image), reduced=self.encoder.extractor.reduce(picture), sha256=sha256)

    def open_photos(self, images: Sequence[ImageSource]) -> Generator[Photo | NocrekError, None, None]:
        """Decode images side by side, and yield each in its turn. One that can't be read gives its error."""

        def attempt(image: ImageSource) -> Photo | NocrekError:
            try:
                return self.open_photo(image)
            except NocrekError as error:
                return error

        distinct = {id(image): image for image in images}  # Two threads can't read one Pillow image.
        with ThreadPoolExecutor(min(usable_cores(), MOST_DECODERS)) as pool:
            opening = {key: pool.submit(attempt, image) for key, image in distinct.items()}
            yield from (opening[id(image)].result() for image in images)


def all_captions(results: Iterable[Caption | NocrekError]) -> list[Caption]:
    """Return the results as captions, or raise the first error among them."""
    captions = []
    for result in results:
        if isinstance(result, NocrekError):
            raise result
        captions.append(result)
    return captions
