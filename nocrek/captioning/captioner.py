"""The public Python interface for captioning."""

import os
from collections.abc import Iterable, Iterator

from nocrek.captioning.caption import Caption
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline, all_captions
from nocrek.captioning.streaming import caption_stream
from nocrek.errors import NocrekError
from nocrek.knowledge.store import KnowledgeStore
from nocrek.photos.images import ImageSource, one_or_many
from nocrek.vocabulary.review import Review, review_entry


class Captioner:
    """Captions photos with a model and its knowledge. Each call uses the store's latest version.

    `model` is a folder, an s3:// address or a Hub id, and defaults to the starter model. `knowledge` is a store or its
    address, and defaults to the built-in vocabulary. `device` defaults to a GPU if there is one. `writer` is an
    image-text-to-text model on the Hub or in a folder, which then writes the sentences around the names.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        knowledge: str | os.PathLike[str] | KnowledgeStore | None = None,
        *,
        device: str | None = None,
        writer: str | os.PathLike[str] | None = None,
    ) -> None:
        store = knowledge.uri if isinstance(knowledge, KnowledgeStore) else knowledge
        self._pipeline = Pipeline.open(model, store, device, writer)

    def caption(
        self,
        image: ImageSource,
        *,
        require: Iterable[str] = (),
        forbid: Iterable[str] = (),
        force: bool = True,
        vocabulary: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
        min_confidence: float | None = None,
        alternatives: int = 0,
    ) -> Caption:
        """Caption a path, encoded bytes or a Pillow image.

        With `force=False`, only required words are forced. With `vocabulary`, only those entries are retrieved.
        `tags` tell a vis2w model what is in the photo. `min_confidence`, from 0 to 1, is how sure a name must be to be
        said: a higher value gives fewer wrong names, and misses more. `alternatives` asks for that many of the best
        different captions, with their scores.
        """
        return self.caption_many(
            [image],
            require=require,
            forbid=forbid,
            force=force,
            vocabulary=vocabulary,
            tags=tags,
            min_confidence=min_confidence,
            alternatives=alternatives,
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
        min_confidence: float | None = None,
        alternatives: int = 0,
    ) -> list[Caption]:
        """Like `caption`, in batches. The first image that can't be read raises NocrekError."""
        options = CaptionOptions.checked(require, forbid, vocabulary, force, tags, min_confidence, alternatives)
        return all_captions(self._pipeline.caption_photos(one_or_many(images), options))

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        require: Iterable[str] = (),
        forbid: Iterable[str] = (),
        force: bool = True,
        vocabulary: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
        min_confidence: float | None = None,
        alternatives: int = 0,
    ) -> Iterator[tuple[ImageSource, Caption | NocrekError]]:
        """Yield each image with its caption, or with the error that keeps it from having one.

        A folder or an s3:// prefix stands for its photos. Images are read a batch at a time, so there may be any
        number. All get the same version of the knowledge.
        """
        options = CaptionOptions.checked(require, forbid, vocabulary, force, tags, min_confidence, alternatives)
        return caption_stream(self._pipeline, one_or_many(images), options)

    def review(self, name: str) -> Review:
        """Tell an entry's kind and grammar as captions use them, and warn of what would keep it from being found."""
        return review_entry(self._pipeline.vocabulary(), name)
