"""What one entry looks like, learned from its own examples and counter-examples with no training run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.recognition.config import CONFIG
from nocrek.recognition.families import Family, family_of
from nocrek.recognition.prints import print_agreement
from nocrek.recognition.views import ExampleViews, View, print_of
from nocrek.recognition.whitening import shipped_whitening

_COPY = 0.98  # The cosine of two copies of one photo.


def _nearest_mean(values: Tensor, count: int) -> Tensor:
    return values.topk(min(count, values.shape[-1])).values.mean(-1)


def _pooled(log_odds: Tensor) -> Tensor:
    """Pool a thing's log-odds (..., examples): half the nearest example's, and half the mean of the nearest few."""
    return (log_odds.amax(-1) + _nearest_mean(log_odds, CONFIG.nearest_examples)) / 2


def _threshold(family: str, points: Tensor) -> float:
    """Return the family's threshold, moved by how alike the examples' unit vectors (examples, width) are."""
    if len(points) == 1:
        return CONFIG.thresholds[family]
    others = (points @ points.T).fill_diagonal_(-1)
    nearest = _nearest_mean(others, min(CONFIG.nearest_examples, len(points)) - 1)
    agreement = float(nearest.mean().clamp(*CONFIG.agreement_range))
    return CONFIG.thresholds[family] + CONFIG.agreement_share * (agreement - CONFIG.usual_agreement)


def _counter_penalty(examples: Tensor, counters: Tensor) -> Tensor:
    """Return the log of the share of its confidence that a thing keeps, from its log-odds (..., n) against each.

    A thing that is closer to some example than to every counter-example keeps all of it.
    """
    lead = examples.amax(-1) - counters.amax(-1) if counters.shape[-1] else examples.new_zeros(examples.shape[:-1])
    return CONFIG.rivalry * lead.clamp(max=0)


def _siglip_points(views: Sequence[View]) -> Tensor:
    return shipped_whitening()(torch.stack([view.siglip for view in views]))


def _shared_places(examples: Sequence[ExampleViews]) -> list[int]:
    """In each example, choose the box that the other examples have too. The detector's scores count as log-odds."""
    points = [_siglip_points(example.views) for example in examples]
    shared = [
        sum(((ours @ theirs.T).amax(1) for theirs in points if theirs is not ours), torch.zeros(len(ours)))
        for ours in points
    ]
    return [
        int((total / max(1, len(examples) - 1) + example.priors / CONFIG.slope).argmax())
        for example, total in zip(examples, shared, strict=True)
    ]


class Hints(NamedTuple):
    """What boxes are proposed by. Each is a vector."""

    query: Tensor
    embedding: Tensor
    colours: Tensor


class Evidence(NamedTuple):
    log_odds: float
    """That the thing is this entry, and not a stranger of its kind."""
    penalty: float
    """The log of the share of its confidence that the counter-examples leave it."""


@dataclass(frozen=True, eq=False)
class Individual:
    """One thing or product, as the crops of its examples show it."""

    views: tuple[View, ...]
    counters: tuple[View, ...]
    family: Family
    hints: Hints

    @classmethod
    def learn(cls, examples: Sequence[ExampleViews], others: Sequence[ExampleViews]) -> "Individual":
        chosen = list(zip(examples, _shared_places(examples), strict=True))
        views = tuple(example.views[place] for example, place in chosen)
        key = _siglip_points(views).mean(0)
        counters = tuple(other.views[int((_siglip_points(other.views) @ key).argmax())] for other in others)
        vectors = [(example.query, example.embeddings[n], example.views[n].colours.float()) for example, n in chosen]
        hints = Hints(*(normalize(torch.stack(some).mean(0), dim=0) for some in zip(*vectors, strict=True)))
        return cls(views, counters, family_of(torch.stack([view.siglip for view in views]).float().mean(0)), hints)

    @property
    def siglip(self) -> Tensor:
        return torch.stack([view.siglip for view in self.views]).float()

    @property
    def encoder(self) -> str:
        """DINOv2 tells animals apart best, and SigLIP everything else."""
        return "dino" if self.family == "animal" else "siglip"

    def _points(self, views: Sequence[View]) -> Tensor:
        if self.encoder == "dino":
            return normalize(torch.stack([view.dino for view in views]).float(), dim=1)
        return _siglip_points(views)

    def evidence(self, seen: View) -> Evidence:
        """Compare a crop with the examples and the counter-examples."""
        views, count = (*self.views, *self.counters), len(self.views)
        points, colours = self._points(views), torch.stack([view.colours for view in views]).float()
        looks = CONFIG.slope * (points @ self._points([seen])[0] - _threshold(self.family, points[:count]))
        looks += CONFIG.colour_weight * (colours @ seen.colours.float() - CONFIG.usual_colours)
        # A blurred fruit is only a patch of colour, and so looks like any other blurred fruit.
        looks += CONFIG.blur_weight * seen.blur * (-1 if self.family == "produce" else 1)
        ours = self._print_odds(self.views, looks[:count], seen)
        theirs = self._print_odds(self.counters, looks[count:], seen)
        penalty = _counter_penalty(looks[:count] + ours, looks[count:] + theirs)
        return Evidence(float(_pooled(looks[:count])) + ours, float(penalty))

    def _print_odds(self, views: Sequence[View], looks: Tensor, seen: View) -> float:
        """Return the log-odds that a package gains by its print. Print that can't be aligned says nothing."""
        if self.family != "package" or not views:
            return 0.0
        if (looks.max() + CONFIG.print_weight * (1 - CONFIG.usual_print)).sigmoid() < CONFIG.candidate_confidence:
            return 0.0  # Not even a perfect print would make it a candidate.
        nearest = looks.argsort(descending=True, stable=True)[: CONFIG.nearest_examples].tolist()
        found = (print_agreement(print_of(views[place]), print_of(seen)) for place in nearest)
        best = max((agreement for agreement in found if agreement is not None), default=CONFIG.usual_print)
        return CONFIG.print_weight * (best - CONFIG.usual_print)


@dataclass(frozen=True, eq=False)
class Appearance:
    points: Tensor
    """(examples, width) in fp16: the thing in each example, as the first pass sees it, whitened."""
    counter_points: Tensor
    family: Literal["object", "class"]
    """Whose threshold the first pass uses."""
    nouns: tuple[str, ...] = ()
    """The common nouns that describe the examples, the best first."""
    individual: Individual | None = None
    """None for a class, and for a model that has no second look. The first pass alone finds those."""
    photos: tuple[str, ...] = ()
    """The id of the example that each point comes from."""

    @property
    def key(self) -> Tensor:
        return normalize(self.points.float().mean(0), dim=0)

    def is_counter_example(self, photo: Tensor) -> bool:
        """Whether a whole photo, as a whitened vector (width,), is a copy of a counter-example.

        Crops can't tell: a box shifts a little with each copy, which matters if an example is nearly the same.
        """
        return bool((self.counter_points.float() @ photo > _COPY).any())

    def evidence(self, regions: Tensor) -> list[Evidence]:
        """Compare each of a photo's whitened regions (regions, width) with the examples and the counter-examples."""
        threshold = _threshold(self.individual.family if self.individual else self.family, self.points.float())
        ours, theirs = (
            CONFIG.slope * (regions @ points.float().T - threshold) for points in (self.points, self.counter_points)
        )
        return list(map(Evidence, _pooled(ours).tolist(), _counter_penalty(ours, theirs).tolist()))

    def evidence_for_example(self, owner: "Appearance", place: int) -> Evidence:
        """Judge an example of any entry as if it were a new photo. One of this entry's own is left out first."""
        kept = [n for n in range(len(self.points)) if owner is not self or n != place] or [place]
        if self.individual and owner.individual:
            views = tuple(self.individual.views[n] for n in kept)
            return replace(self.individual, views=views).evidence(owner.individual.views[place])
        return replace(self, points=self.points[kept]).evidence(owner.points[place, None].float())[0]
