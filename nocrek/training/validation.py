"""The scores by which epochs and trials compare."""

from collections.abc import Mapping
from dataclasses import dataclass

from nocrek.captioning.pipeline import Pipeline
from nocrek.data.held_out import HeldOutWords
from nocrek.data.shards import Split
from nocrek.evaluation.scores import Truth, score_captions
from nocrek.evaluation.splits import caption_examples, caption_split, truths_of
from nocrek.training.input.hold_out import Subset

SAMPLE_CAPTIONS = 4


@dataclass(frozen=True)
class Validation:
    """How a model did on the validation photos."""

    epoch: int
    """0 is the trained model that a stage starts from."""
    scores: dict[str, float]
    captions: dict[str, str]
    """Its captions of a few photos, by id. They are the same photos in each epoch."""


def caption_part(pipeline: Pipeline, val: Split, index: int, parts: int) -> tuple[dict[str, Truth], dict[str, str]]:
    """Return the references and the captions of one worker's part of the photos, by id."""
    if not isinstance(val, Subset):
        return caption_split(pipeline, val, part=(index, parts))
    examples = list(val.part(index, parts).examples())
    captions = zip(examples, caption_examples(pipeline, examples), strict=True)
    return truths_of(examples), {example.id: said.caption for example, said in captions}


def val_scores(references: dict[str, Truth], results: dict[str, str], held_out: HeldOutWords) -> dict[str, float]:
    scores = score_captions(references, results, held_out, use_java=False, brief=True)
    return {f"val_{name}": scores[name] for name in ("CIDEr", "F1", "CHAIRs") if name in scores}


def merit(metrics: Mapping[str, float], f1_weight: float = 1.0) -> float:
    """The number to maximise: CIDEr, plus F1 if words were held out."""
    return metrics["val_CIDEr"] + f1_weight * metrics.get("val_F1", 0)
