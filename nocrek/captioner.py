"""The one way to caption: the command line, the server, validation and Python users all come through here."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor

from nocrek.errors import NocrekError
from nocrek.follower import Follower, read_snapshot
from nocrek.generation import expanding, retrieving
from nocrek.generation.caption import Caption
from nocrek.hardware import pick_device
from nocrek.index import Index
from nocrek.knowledge.encoder import Encoder
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.files import default_entries
from nocrek.knowledge.keys import Snapshot, loose_snapshot
from nocrek.knowledge.store import KnowledgeStore
from nocrek.models.bundle import Model
from nocrek.request import Request, resolve
from nocrek.vision.images import ImageSource, load_image, one_or_many
from nocrek.vision.regions import Scenes
from nocrek.vocabulary import Part, Vocabulary
from nocrek.wishes import Wishes

_PHOTO_BATCH = 16
_SEARCH_BATCH = 32


def read_knowledge(store: KnowledgeStore | None, encoder: Encoder) -> Snapshot:
    """The store's latest version, or the default vocabulary."""
    return read_snapshot(store, encoder) if store else loose_snapshot(default_entries(), encoder)


class Captioner:
    """Captions photos with a model and its knowledge. Each call uses the store's latest version.

    `model` is a folder or an s3:// address, and defaults to the starter model. `knowledge` is a store or its
    address, and defaults to the built-in vocabulary. `device` defaults to a GPU if there is one.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        knowledge: str | os.PathLike[str] | KnowledgeStore | None = None,
        *,
        device: str | None = None,
    ) -> None:
        store = knowledge if isinstance(knowledge, KnowledgeStore | None) else KnowledgeStore(knowledge)
        self._set_up(Model.load(model), store, pick_device(device))

    @classmethod
    def _of(cls, model: Model, snapshot: Snapshot, device: torch.device) -> "Captioner":
        """For a model and knowledge that are already in memory."""
        captioner = cls.__new__(cls)
        captioner._set_up(model, None, device)
        captioner._fix(snapshot)
        return captioner

    def _set_up(self, model: Model, store: KnowledgeStore | None, device: torch.device) -> None:
        self._model, self._device = model, device
        self._encoder = Encoder(*model.settings.encoding, device)
        self._follower = Follower(store, model, self._encoder, device) if store else None
        self._fixed: Vocabulary | None = None
        model.network.to(device)

    def caption(
        self,
        image: ImageSource,
        *,
        require: Iterable[str] = (),
        forbid: Iterable[str] = (),
        force: bool = True,
        vocabulary: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> Caption:
        """Caption a path, encoded bytes or a Pillow image.

        With `force=False`, only required words are forced. With `vocabulary`, only those entries are retrieved.
        `tags` tell a vis2w model what is in the photo.
        """
        return self.caption_many(
            [image], require=require, forbid=forbid, force=force, vocabulary=vocabulary, tags=tags
        )[0]

    def caption_many(
        self,
        images: Iterable[ImageSource],
        *,
        require: Iterable[str] = (),
        forbid: Iterable[str] = (),
        force: bool = True,
        vocabulary: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> list[Caption]:
        """Like `caption`, in batches. The first image that can't be read raises NocrekError."""
        captions = []
        for result in self._each(one_or_many(images), Wishes.checked(require, forbid, vocabulary, force, tags)):
            if isinstance(result, NocrekError):
                raise result
            captions.append(result)
        return captions

    def _each(self, images: Iterable[ImageSource], wishes: Wishes) -> Iterator[Caption | NocrekError]:
        """A caption for each image, or the reason why it has none."""
        request = self._resolve(wishes, self._vocabulary())
        remaining = iter(images)
        while batch := list(islice(remaining, _PHOTO_BATCH)):
            photos, errors = [], {}
            for place, source in enumerate(batch):
                try:
                    image = load_image(source)
                except NocrekError as error:
                    errors[place] = error
                else:
                    photos.append(self._encoder.extractor.reduce(image))
            captions = iter(self._generate(self._encoder.extractor.scenes(photos), request) if photos else ())
            yield from (errors.get(place) or next(captions) for place in range(len(batch)))

    def _from_features(self, regions: Tensor, force: bool = True, tags: list[list[str]] | None = None) -> list[Caption]:
        scenes = Scenes(regions, tags or [[] for _ in regions])
        return self._generate(scenes, self._resolve(Wishes(force=force), self._vocabulary()))

    def _fix(self, snapshot: Snapshot) -> Vocabulary:
        parts = (Part(Index.build(snapshot, self._model, self._device)),) if snapshot.entries else ()
        self._fixed = Vocabulary(snapshot.version, parts)
        return self._fixed

    def _vocabulary(self) -> Vocabulary:
        if self._follower:
            return self._follower.refresh()
        return self._fix(loose_snapshot(default_entries(), self._encoder)) if self._fixed is None else self._fixed

    def _resolve(self, wishes: Wishes, vocabulary: Vocabulary) -> Request:
        def temporary(entry: Entry) -> Index:
            return Index.build(loose_snapshot([entry], self._encoder), self._model, self._device)

        if wishes.tags is not None and self._model.retrieves:
            raise NocrekError("this model retrieves its own words, and takes no tags; require a word instead")
        return resolve(wishes, vocabulary, self._model.lexicon, temporary)

    def _generate(self, scenes: Scenes, request: Request) -> list[Caption]:
        captions = []
        for start in range(0, len(scenes.regions), _SEARCH_BATCH):
            regions = scenes.regions[start : start + _SEARCH_BATCH].to(self._device, torch.float32)
            if self._model.retrieves:
                captions += retrieving.generate(self._model, regions, request)
            else:
                detected = scenes.detected[start : start + _SEARCH_BATCH]
                tags = [own if request.tags is None else request.tags for own in detected]
                captions += expanding.generate(self._model, regions, tags, request)
        return captions
