"""Finds the entries that have example photos in a photo. docs/names.md describes the method.

An entry's confidence is the product of two answers: is this part of the photo close enough to its examples, and is it
this entry rather than one that looks like it? `benchmarks/names.py` measures the settings here.
"""

import math
from collections.abc import Collection, Mapping

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from nocrek.knowledge.entry import Entry
from nocrek.recognition.appearance import Appearance, ridge_weights
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match, Sighting
from nocrek.vision.regions import overlaps

_MOST_THINGS = 3
_MOST_RIVALS = 8
_RIVAL_RANGE = 0.25  # An entry whose cosine is further below the leader's is no rival.
_POOLED_REGIONS = 4
# In log-odds for each unit of cosine, of a ridge classifier's output, or of an entry's lead in its own part.
_FIT_SLOPE, _RIDGE_SLOPE, _LEAD_SLOPE = 23.0, 12.0, 25.0
_LEAST_LEAD = 0.11
# The encoder mixes the rest of the photo into every region. So a threshold is lowered for a thing that fits one region
# better than the whole photo, and more so beside another thing: (slope, at most).
_FIRST_RELIEF, _LATER_RELIEF = (1.0, 0.15), (6.0, 0.25)
_LEAST_THRESHOLD = 0.36


class Gallery:
    """The entries that have example photos, with their appearances."""

    def __init__(self, appearances: Mapping[Entry, Appearance]) -> None:
        # By name, so that ties do not depend on the order in which entries were added.
        self.entries = sorted(appearances, key=lambda entry: entry.name)
        self._appearances = [appearances[entry] for entry in self.entries]
        self.keys = torch.stack([look.key for look in self._appearances]) if appearances else torch.zeros(0, 0)
        self.thresholds = torch.tensor([look.threshold for look in self._appearances])

    def __len__(self) -> int:
        return len(self.entries)

    def recognise(self, cells: Tensor, corners: Tensor, among: Collection[Entry] | None = None) -> list[Sighting]:
        """Find up to three things in a photo's whitened regions (regions, width), whose corners are (regions, 4).

        Each thing is in a part of its own. With `among`, only those entries are considered.
        """
        cosines = cells @ self.keys.T  # (regions, entries)
        if among is not None:
            cosines[:, [place for place, entry in enumerate(self.entries) if entry not in among]] = -torch.inf
        free = torch.ones(len(cells), dtype=torch.bool)
        found: list[int] = []
        sightings: list[Sighting] = []
        while len(found) < _MOST_THINGS and free.any():
            best = cosines[free].amax(0)
            fits = self._fits(best, cosines[0], _LATER_RELIEF if found else _FIRST_RELIEF)
            margins = (best - self.thresholds).index_fill(0, torch.tensor(found, dtype=torch.long), -torch.inf)
            leader = int(margins.argmax())
            if leader in found or fits[leader].sigmoid() < CONFIG.candidate_confidence:
                break
            ranked = cosines[:, leader].masked_fill(~free, -torch.inf).argsort(descending=True, stable=True)
            part = ranked[: min(_POOLED_REGIONS, int(free.sum()))]
            rivals, confidences = self._compete(leader, cells[part], cosines[part], fits)
            for earlier in found:
                confidences *= _apart(cosines[free], cosines[~free], rivals, earlier)
            order = confidences.argsort(descending=True, stable=True).tolist()
            matches = (Match(self.entries[rivals[n]], float(confidences[n])) for n in order if rivals[n] not in found)
            left, top, right, bottom = corners[part[0]].tolist()
            sightings.append(Sighting((left, top, right, bottom), tuple(matches)))
            found.append(next(rivals[n] for n in order if rivals[n] not in found))
            free &= _outside(cosines[:, found[-1]].masked_fill(~free, -torch.inf), corners)
        return sorted(sightings, key=lambda sighting: -sighting.best.confidence)

    def _fits(self, best: Tensor, whole: Tensor, relief: tuple[float, float]) -> Tensor:
        """Compute each entry's log-odds from its cosines with the best region and with the whole photo."""
        slope, most = relief
        lowered = self.thresholds - (slope * (best - whole).nan_to_num(0)).clamp(0, most)
        return _FIT_SLOPE * (best - lowered.maximum(self.thresholds.clamp(max=_LEAST_THRESHOLD)))

    def _compete(self, leader: int, cells: Tensor, cosines: Tensor, fits: Tensor) -> tuple[list[int], Tensor]:
        """List the entries that a part (regions, width) of the photo resembles, with the confidence in each."""
        likeness = cosines.amax(0)
        nearest = likeness.argsort(descending=True, stable=True)[:_MOST_RIVALS]
        rivals = sorted({leader, *nearest[likeness[nearest] > likeness[leader] - _RIVAL_RANGE].tolist()})
        own, part = [self._appearances[place] for place in rivals], cells.mean(0)
        contrasts = torch.tensor([math.inf if it.contrast is None else float(part @ it.contrast) for it in own])
        close_enough = logsigmoid(fits[rivals]) + logsigmoid(_RIDGE_SLOPE * contrasts)
        if len(rivals) == 1:
            return rivals, close_enough.exp()
        votes = _RIDGE_SLOPE * part @ ridge_weights([it.samples for it in own]) + close_enough
        # Where two particular things fit, a third that was never taught may fit too. It gets the runner-up's vote.
        best = votes.topk(2)
        untaught = best.values[1:] if own[int(best.indices[0])].particular else best.values[:0]
        return rivals, close_enough.exp() * torch.cat([votes, untaught]).softmax(0)[: len(rivals)]


def _apart(here: Tensor, there: Tensor, rivals: list[int], earlier: int) -> Tensor:
    """Estimate whether each rival is a second thing: it must lead `here`, as the earlier one does `there`.

    Both are cosines (regions, entries). Without this, one corner of a shelf of milk would be named as another milk.
    """
    lead_here = (here[:, rivals] - here[:, earlier, None]).amax(0)
    lead_there = (there[:, earlier, None] - there[:, rivals]).amax(0)
    return (_LEAD_SLOPE * (lead_here.minimum(lead_there) - _LEAST_LEAD)).sigmoid()


def _outside(cosines: Tensor, corners: Tensor) -> Tensor:
    """Mark the regions that do not touch the one where a thing is. The first, the whole photo, is not a place."""
    place = 1 + int(cosines[1:].argmax()) if len(cosines) > 1 else 0
    return overlaps(corners, corners[place, None])[:, 0] < 1e-6
