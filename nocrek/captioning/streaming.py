"""Captions any number of photos and folders, and hands each result over as soon as its batch is done."""

import os
import warnings
from collections.abc import Iterable, Iterator
from itertools import tee

from nocrek.captioning.caption import Caption
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.errors import NocrekError
from nocrek.photos.files import list_photos
from nocrek.photos.images import ImageSource


def caption_stream(
    pipeline: Pipeline, images: Iterable[ImageSource], options: CaptionOptions
) -> Iterator[tuple[ImageSource, Caption | NocrekError]]:
    """Yield each image, or each path in a folder, with its caption or the reason why it has none."""
    behind, ahead = tee(_with_folders_listed(images))
    results = pipeline.caption_photos((source for _, source in ahead if not isinstance(source, NocrekError)), options)
    for image, source in behind:
        yield image, source if isinstance(source, NocrekError) else next(results)


def _with_folders_listed(images: Iterable[ImageSource]) -> Iterator[tuple[ImageSource, ImageSource | NocrekError]]:
    """Yield each photo as the caller knows it, with what to read it from."""
    for image in images:
        if not isinstance(image, str | os.PathLike):
            yield image, image
            continue
        try:
            listing = list_photos(image)
        except NocrekError as error:
            yield image, error
            continue
        for note in listing.notes():
            warnings.warn(note, stacklevel=3)
        for folder, message in zip(listing.unreadable, listing.errors(), strict=True):
            yield folder, NocrekError(message)
        if not (listing.photos or listing.unreadable):
            yield image, NocrekError(f"{os.fspath(image)}: this folder holds no photos")
        yield from ((image if photo.path == os.fspath(image) else photo.path, photo) for photo in listing.photos)
