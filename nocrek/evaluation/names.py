"""Precision and recall of names, from each photo's true name (None for a stranger) and the names said of it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

_ENOUGH_EXAMPLES, _GOOD_ENOUGH = 3, 0.8


def _ratio(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None


def score_names(photos: Sequence[tuple[str | None, Collection[str]]], examples: Mapping[str, int]) -> dict[str, Any]:
    """Score the names overall and one by one. `examples` has the number of example photos of each name to list."""
    shown = Counter(truth for truth, _ in photos if truth)
    said = Counter(name for _, names in photos for name in names)
    right = Counter(truth for truth, names in photos if truth and truth in names)
    confused = Counter((truth, name) for truth, names in photos for name in sorted(names) if name != truth)

    def figures(name: str) -> dict[str, Any]:
        precision, recall = _ratio(right[name], said[name]), _ratio(right[name], shown[name])
        poor = any(value is not None and value < _GOOD_ENOUGH for value in (precision, recall))
        return {
            "name": name,
            "examples": examples.get(name, 0),
            "photos": shown[name],
            "said": said[name],
            "right": right[name],
            "precision": precision,
            "recall": recall,
            "needs_photos": poor or 0 < examples.get(name, 0) < _ENOUGH_EXAMPLES,
        }

    return {
        "photos": len(photos),
        "strangers": len(photos) - shown.total(),
        "precision": _ratio(right.total(), said.total()),
        "recall": _ratio(right.total(), shown.total()),
        "names": [figures(name) for name in sorted({*examples, *shown, *said})],
        "confusions": [{"true": true, "said": name, "count": count} for (true, name), count in confused.most_common()],
    }


def precision_curve(claims: Sequence[tuple[float, bool]], shown: int) -> list[tuple[float, float, float]]:
    """List (confidence, recall, precision) as the bar falls. A claim is a confidence and whether the name is right."""
    points, right = {}, 0
    for count, (confidence, is_right) in enumerate(sorted(claims, reverse=True), 1):
        right += is_right
        points[confidence] = (confidence, right / max(1, shown), right / count)
    return list(points.values())
