"""The page of `nocrek knowledge check --html`: one file, which loads nothing else."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment

from nocrek.captioning.drawing import with_boxes
from nocrek.evaluation.names import precision_curve
from nocrek.evaluation.trials import Trial

_MOST_PHOTOS = 300
_THUMBNAIL = (320, 320)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _thumbnail(trial: Trial) -> str:
    (image := trial.case.load()).thumbnail(_THUMBNAIL)
    with_boxes(image, trial.caption.detections).save(file := io.BytesIO(), "JPEG")
    return base64.b64encode(file.getvalue()).decode()


def _claims(trial: Trial) -> list[tuple[float, bool]]:
    """List the names that a lower bar would say: the mentions, or else the likeliest candidate."""
    names = trial.caption.mentions or trial.caption.candidates[:1]
    return [(name.confidence, name.name == trial.truth) for name in names]


def page(report: dict[str, Any], trials: Sequence[Trial]) -> str:
    # A wrong name is worse than none, so those photos come first.
    wrong = sorted((trial for trial in trials if not trial.is_right), key=lambda trial: not trial.said - {trial.truth})
    curve = precision_curve(
        [claim for trial in trials for claim in _claims(trial)], report["photos"] - report["strangers"]
    )
    template = Environment(autoescape=True).from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
    shown = [(trial, _thumbnail(trial)) for trial in wrong[:_MOST_PHOTOS]]
    return template.render(report, wrong=len(wrong), shown=shown, curve=curve, percent=percent)
