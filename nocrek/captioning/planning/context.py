"""What the planners of names and of retrieved words share: the scores, the bar and the making of slots."""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from nocrek.captioning.caption import Detection
from nocrek.captioning.constraints import Constraints, with_synonyms
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.captioning.plan import EITHER_FORM, Plan, Slot, wording_of
from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match
from nocrek.vision.photo import Box
from nocrek.vision.regions import appearance
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

_MOST_SCORED = 8192  # Of more entries than this, only a shortlist is scored in full.


class PlanContext:
    """For one batch of regions (photos, regions, width). `scores` gives a segment's points, as (photos, entries)."""

    def __init__(self, model: Model, regions: Tensor, constraints: Constraints) -> None:
        self.model, self.regions, self.constraints = model, regions, constraints
        self.vocabulary, self._features = constraints.vocabulary, model.network.region_features(regions)
        self.scorer, self.scores = scorer_for(model.settings.keys), cache(self._score)
        # The papers' keys give no calibrated confidence, so their models have no bar unless the user sets one.
        default = CONFIG.min_confidence if self.scorer.recognises else 0.0
        self.bar = default if constraints.min_confidence is None else constraints.min_confidence

    def _score(self, segment: Segment) -> Tensor:
        keys = segment.to(self.regions.device).text_keys if len(segment.entries) == 1 else segment.text_keys
        if len(keys.new) <= _MOST_SCORED or self.constraints.subset is not None or not self.scorer.recognises:
            return self.scorer.score(self.model, self.regions, self._features, keys)
        scores = self.regions.new_full((len(self.regions), len(keys.new)), -torch.inf)
        for photo, rows in enumerate(segment.shortlist.rows(appearance(self.regions, self.model.settings.extractor))):
            regions, features = self.regions[photo, None], self._features[photo, None]
            scores[photo, rows] = self.scorer.score(self.model, regions, features, keys.only(rows))[0]
        return scores

    def may_force(self, plan: Plan) -> bool:
        return self.constraints.may_force and len(plan.forced) < MAX_CONSTRAINTS

    def append(self, plan: Plan, slot: Slot) -> None:
        """Add a slot that the caption must say, unless forcing is off or there is no room."""
        forced = self.may_force(plan)
        plan.slots.append(replace(slot, must_say=EITHER_FORM) if forced else slot)
        plan.forced += [slot.wording.singular] if forced else []

    def kind(self, entry: Entry) -> str:
        return self.vocabulary.role(self.vocabulary.row_of(entry)).kind

    def detection(self, match: Match, box: Box) -> Detection:
        left, top, right, bottom = (round(share, 4) for share in box)
        entry, confidence = match.entry, round(match.confidence, 3)
        return Detection(entry.name, entry.id, self.kind(entry), confidence, (left, top, right, bottom))

    def slot(self, plan: Plan, row: int, score: float, spelt: Entry | None = None) -> Slot:
        """Make the slot of an entry. One that has a kind takes the kind's place, and rules its words out."""
        entry, (segment, place) = self.vocabulary.entry(row), self.vocabulary.locate(row)
        role = segment.role(place)
        if stands_in := bool(role.kind or place in segment.appearances):
            plan.avoided |= with_synonyms(role.aliases, self.vocabulary)
            segment, place = (segment.kinds[place], 0) if place in segment.kinds else (segment, place)
        leads = stands_in and not any(slot.wording.usage and slot.wording.usage.leads for slot in plan.slots)
        return Slot(wording_of(spelt or entry, role, stands_in, leads), segment, place, score, entry=entry)
