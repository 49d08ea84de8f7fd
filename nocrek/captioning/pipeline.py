"""The one way to caption: `Captioner`, the command line, the server and validation all come through here."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor

from nocrek.captioning.caption import Caption
from nocrek.captioning.constraints import Constraints, resolve
from nocrek.captioning.families import family_of
from nocrek.captioning.options import CaptionOptions
from nocrek.common.hardware import pick_device, usable_cores
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model
from nocrek.models.nocrek import NocRek
from nocrek.photos.images import ImageSource, load_images
from nocrek.vision.regions import Scenes
from nocrek.vocabulary.embedding import EmbeddedEntries, embed_entries
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.sync import VocabularySync, read_knowledge
from nocrek.vocabulary.vocabulary import Part, Vocabulary

BATCH = 32
_MOST_DECODERS = 4  # This bounds the memory that huge photos take.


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
    ) -> "Pipeline":
        """Load a model and open a store by their addresses, with the defaults of `Captioner`."""
        store = None if knowledge is None else EntryTable(knowledge)
        return cls(Model.load(model), store, pick_device(device), frozen=True)

    def vocabulary(self) -> Vocabulary:
        """The latest version of the knowledge, with its keys."""
        if self._sync:
            return self._sync.refresh()
        if self._fixed is None:
            self._fixed = self._vocabulary_of(read_knowledge(None, self.encoder))
        return self._fixed

    def _vocabulary_of(self, embedded: EmbeddedEntries) -> Vocabulary:
        parts = (Part(Segment.build(embedded, self.model, self.device)),) if embedded.entries else ()
        return Vocabulary(embedded.version, parts)

    def constraints(self, options: CaptionOptions, vocabulary: Vocabulary) -> Constraints:
        """Resolve the options' words against one version of the knowledge."""

        def temporary(entry: Entry) -> Segment:
            return Segment.build(embed_entries([entry], self.encoder), self.model, self.device)

        if options.tags is not None and not self.family.takes_tags:
            raise NocrekError("this model retrieves its own words, and takes no tags; require a word instead")
        return resolve(options, vocabulary, self.model, temporary)

    def generate(self, scenes: Scenes, constraints: Constraints) -> list[Caption]:
        """Caption photos whose regions have been extracted."""
        captions = []
        for start in range(0, len(scenes.regions), BATCH):
            regions = scenes.regions[start : start + BATCH].to(self.device, torch.float32)
            detected = scenes.detected[start : start + BATCH]
            tags = [own if constraints.tags is None else constraints.tags for own in detected]
            captions += self.family.generate(self.model, regions, tags, constraints)
        return captions

    def caption_regions(
        self, regions: Tensor, force: bool = True, tags: list[list[str]] | None = None
    ) -> list[Caption]:
        """Caption regions (photos, regions, width) as shards hold them, with the latest knowledge."""
        scenes = Scenes(regions, tags or [[] for _ in regions])
        return self.generate(scenes, self.constraints(CaptionOptions(force=force), self.vocabulary()))

    def caption_photos(self, images: Iterable[ImageSource], options: CaptionOptions) -> Iterator[Caption | NocrekError]:
        """Yield a caption for each image, or the reason why it has none. All use one version of the knowledge."""
        constraints, extractor = self.constraints(options, self.vocabulary()), self.encoder.extractor
        remaining = iter(images)
        while batch := list(islice(remaining, BATCH)):
            loaded = load_images(batch, extractor.reduce, min(usable_cores(), _MOST_DECODERS))
            photos = [it for it in loaded if not isinstance(it, NocrekError)]
            captions = iter(self.generate(extractor.scenes(photos), constraints) if photos else ())
            yield from (it if isinstance(it, NocrekError) else next(captions) for it in loaded)
