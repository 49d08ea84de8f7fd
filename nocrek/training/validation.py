"""The scores by which epochs and trials compare."""

from collections.abc import Mapping
from dataclasses import dataclass

from nocrek.data.held_out import HeldOutWords
from nocrek.evaluation.scores import Truth, score_captions

SAMPLE_CAPTIONS = 4


@dataclass(frozen=True)
class Validation:
    """How a model did on the validation photos."""

    epoch: int
    """0 is the trained model that a stage starts from."""
    scores: dict[str, float]
    captions: dict[str, str]
    """Its captions of a few photos, by id. They are the same photos in each epoch."""


def val_scores(references: dict[str, Truth], results: dict[str, str], held_out: HeldOutWords) -> dict[str, float]:
    scores = score_captions(references, results, held_out, use_java=False, brief=True)
    return {f"val_{name}": scores[name] for name in ("CIDEr", "F1", "CHAIRs") if name in scores}


def merit(metrics: Mapping[str, float], f1_weight: float = 1.0) -> float:
    """The number to maximise: CIDEr, plus F1 if words were held out."""
    return metrics["val_CIDEr"] + f1_weight * metrics.get("val_F1", 0)
