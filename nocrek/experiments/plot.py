"""NOC-REK's Figure 4: a t-SNE map of the keys."""

import io
import warnings

import torch

from nocrek.errors import NocrekError
from nocrek.evaluation.f1 import mentions
from nocrek.models.bundle import Model
from nocrek.vocabulary.vocabulary import Vocabulary

_FEWEST, _MOST = 5, 5000
_COLOURS = {"taught in training": "#333333", "held out": "#0b5fc0", "new": "#c2410c"}


def plot_keys(vocabulary: Vocabulary, model: Model) -> bytes:
    """A PNG."""
    from matplotlib.figure import Figure
    from sklearn.manifold import TSNE

    rows = [
        (entry.name, segment.keys.token[row].float().cpu(), bool(segment.keys.new[row]))
        for segment, hidden in vocabulary.parts
        for row, (entry, usable) in enumerate(zip(segment.entries, segment.keys.usable.tolist(), strict=True))
        if usable and row not in hidden
    ]
    if not _FEWEST <= len(rows) <= _MOST:
        raise NocrekError(f"a map takes {_FEWEST} to {_MOST} usable entries, and there are {len(rows)}")
    names, keys, new = zip(*rows, strict=True)
    method = TSNE(metric="cosine", perplexity=min(20, (len(rows) - 1) / 3), random_state=0)
    points = method.fit_transform(torch.stack(keys).numpy())
    held_out = [spelling for forms in model.settings.held_out.values() for spelling in forms]
    kinds = [
        "held out" if mentions([name], held_out) else "new" if is_new else "taught in training"
        for name, is_new in zip(names, new, strict=True)
    ]
    side = min(40, max(6, len(rows) ** 0.5 * 0.7))
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    for kind, colour in _COLOURS.items():
        chosen = points[[other == kind for other in kinds]]
        axes.scatter(chosen[:, 0], chosen[:, 1], s=6, color=colour, label=kind)
    for name, kind, (x, y) in zip(names, kinds, points, strict=True):
        weight = "bold" if kind == "held out" else "normal"
        axes.text(x, y, f" {name}", color=_COLOURS[kind], fontsize=7, weight=weight, parse_math=False)
    axes.legend(markerscale=3)
    axes.set_axis_off()
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A letter that the font lacks shows as a box.
        figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
