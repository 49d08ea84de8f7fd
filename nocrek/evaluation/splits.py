"""Captions a prepared split, and pairs the captions with their references."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nocrek.data.captions.annotations import AnnotatedPhoto
from nocrek.evaluation.scores import Truth

if TYPE_CHECKING:
    from nocrek.captioning.caption import Caption
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.data.example import Example
    from nocrek.data.shards import Split


def truths_of(photos: "Iterable[AnnotatedPhoto | Example]") -> dict[str, Truth]:
    return {photo.id: Truth(photo.captions, photo.tags, photo.domain) for photo in photos}


def caption_examples(
    pipeline: "Pipeline", examples: "list[Example]", force: bool = True, tags: str = "detected"
) -> "list[Caption]":
    """Caption prepared photos. `tags` chooses the tags for a vis2w model: "detected", "truth" or "none"."""
    import torch

    from nocrek.data.boxes import tags_by_size

    if not examples:
        return []
    told = [{"detected": example.detected, "truth": tags_by_size(example), "none": []}[tags] for example in examples]
    return pipeline.caption_regions(torch.stack([example.regions for example in examples]), force, told)


def caption_split(
    pipeline: "Pipeline", split: "Split", force: bool = True, tags: str = "detected"
) -> tuple[dict[str, Truth], dict[str, str]]:
    """Return the references and the captions, by photo id."""
    pipeline.model.settings.extractor.require(split.manifest.extractor, split.folder)
    truths: dict[str, Truth] = {}
    results: dict[str, str] = {}
    for examples in split.shards():
        truths |= truths_of(examples)
        captions = caption_examples(pipeline, examples, force, tags)
        results |= {example.id: caption.caption for example, caption in zip(examples, captions, strict=True)}
    return truths, results
