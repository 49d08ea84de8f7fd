"""Pairs captions with their references: from a results file, or by captioning a prepared split."""

from typing import TYPE_CHECKING

from nocrek.data.annotations import expecting, photo_id, read_photos
from nocrek.errors import NocrekError
from nocrek.records import read_json
from nocrek.storage import Location

if TYPE_CHECKING:
    from nocrek.captioner import Captioner
    from nocrek.data.shards import Split

Paired = tuple[dict[str, list[str]], dict[str, str]]
"""References and captions, by photo id."""


def read_results(references_file: Location, results_file: Location) -> Paired:
    references = {photo.id: photo.captions for photo in read_photos(references_file) if photo.captions}
    document, results = read_json(results_file), {}
    if not isinstance(document, list) or not document:
        raise NocrekError(f'{results_file}: expected a non-empty list of {{"image_id", "caption"}} objects')
    with expecting(results_file, "COCO results JSON"):
        for item in document:
            key = photo_id(item["image_id"])
            if key in results:
                raise NocrekError(f"{results_file}: image {key} has more than one caption")
            if key not in references:
                raise NocrekError(f"{results_file}: image {key} has no references in {references_file}")
            if not isinstance(item["caption"], str):
                raise NocrekError(f"{results_file}: the caption of image {key} is not text")
            results[key] = item["caption"]
    return references, results


def caption_split(captioner: "Captioner", split: "Split", force: bool = True, part: tuple[int, int] = (0, 1)) -> Paired:
    """`part` (i, n) takes every n-th photo of each shard, starting with the i-th."""
    import torch

    captioner._model.settings.extractor.require(split.manifest.extractor, split.folder)
    references, results = {}, {}
    for shard in split.shards():
        if examples := shard[part[0] :: part[1]]:
            captions = captioner._from_features(torch.stack([example.regions for example in examples]), force)
            for example, caption in zip(examples, captions, strict=True):
                references[example.id], results[example.id] = example.captions, caption.caption
    return references, results
