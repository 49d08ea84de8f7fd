"""The entries that have example photos, and their competition for one thing in a photo."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from nocrek.knowledge.entry import Entry
from nocrek.recognition.appearance import Appearance, Evidence
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match


class Gallery:
    def __init__(self, appearances: Mapping[Entry, Appearance]) -> None:
        # By name, so that ties do not depend on the order in which entries were added.
        self.entries = sorted(appearances, key=lambda entry: entry.name)
        self.appearances = [appearances[entry] for entry in self.entries]
        self.keys = torch.stack([look.key for look in self.appearances]) if appearances else torch.zeros(0, 0)
        families = {entry: look.individual.family for entry, look in appearances.items() if look.individual}
        self.goods = {entry for entry, family in families.items() if family in ("package", "produce")}

    def __len__(self) -> int:
        return len(self.entries)

    def rivals(self, point: Tensor, places: list[int]) -> list[int]:
        """Of the entries at `places`, list the few whose keys are nearest to a whitened vector (width,)."""
        nearest = (self.keys[places] @ point).argsort(descending=True, stable=True)[: CONFIG.most_rivals]
        return [places[place] for place in nearest.tolist()]

    def look_alikes(self, entry: Entry) -> list[tuple[int, float]]:
        """List the places of the few other entries that could be of this one's class, with their keys' cosines."""
        place = self.entries.index(entry)
        cosines = self.keys @ self.keys[place]
        nearest = self.rivals(self.keys[place], [other for other in range(len(self)) if other != place])
        return [(other, float(cosines[other])) for other in nearest if cosines[other] > CONFIG.thresholds["class"]]

    def matches(self, evidence: Mapping[int, Evidence]) -> tuple[Match, ...]:
        """Turn the evidence for the entries at some places into confidences, the likeliest first.

        A confidence answers two questions: is the thing close enough to this entry, and is it this one of the rivals?
        """
        log_odds, penalties = torch.tensor(list(evidence.values())).T
        shares = (CONFIG.rivalry * log_odds + penalties).softmax(0)
        confidences = ((logsigmoid(log_odds) + penalties).exp() * shares).tolist()
        matches = map(Match, (self.entries[place] for place in evidence), confidences)
        return tuple(sorted(matches, key=lambda match: -match.confidence))
