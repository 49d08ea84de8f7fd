"""Chooses the entries in each photo's prefix, and which of them the caption must say."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import torch
from torch import Tensor

from nocrek.captioning.caption import Candidate, Detection
from nocrek.captioning.constraints import Constraints, with_synonyms
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.captioning.plan import EITHER_FORM, Plan, Slot, wording_of
from nocrek.knowledge.entry import Entry
from nocrek.language.genus import doubles_of
from nocrek.language.grammar import Wording, noun_wording
from nocrek.language.words import holds, split_words
from nocrek.models.bundle import Model
from nocrek.models.nocrek import CONFIDENT_SCORE
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match, Sighting
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

_MOST_CANDIDATES = 5


class Planner:
    """Plans the captions of regions (photos, regions, width): required words, then names, then retrieved words."""

    def __init__(self, model: Model, regions: Tensor, constraints: Constraints) -> None:
        self._model, self._regions, self._constraints = model, regions, constraints
        self._vocabulary, self._features = constraints.vocabulary, model.network.region_features(regions)
        self._scores = cache(self._score)

    def _score(self, segment: Segment) -> Tensor:
        keys = segment.to(self._regions.device).text_keys if len(segment.entries) == 1 else segment.text_keys
        return scorer_for(self._model.settings.keys).score(self._model, self._regions, self._features, keys)

    def plans(self, sightings: Sequence[Sequence[Sighting]]) -> list[Plan]:
        plans = [Plan(forced=list(self._constraints.required)) for _ in self._regions]
        for photo, (plan, seen) in enumerate(zip(plans, sightings, strict=True)):
            self._add_required(plan, photo, seen)
            self._add_names(plan, photo, seen)
        if self._vocabulary:
            self._add_retrieved(plans)
        return plans

    def _may_force(self, plan: Plan) -> bool:
        return self._constraints.may_force and len(plan.forced) < MAX_CONSTRAINTS

    def _slot(self, plan: Plan, row: int, score: float, confidence: float, spelt: Entry | None = None) -> Slot:
        """Make the slot of an entry. One that has a kind takes the kind's place, and rules its words out."""
        entry, (segment, place) = self._vocabulary.entry(row), self._vocabulary.locate(row)
        stands_in = bool(entry.kind or (place in segment.appearances and segment.text_keys.text_offset[place].isinf()))
        if stands_in:
            plan.avoided |= with_synonyms(segment.role(place).aliases, self._vocabulary)
            segment, place = (segment.kinds[place], 0) if place in segment.kinds else (segment, place)
        return Slot(wording_of(spelt or entry, leads=stands_in), segment, place, score, None, entry, confidence)

    def _add_required(self, plan: Plan, photo: int, sightings: Sequence[Sighting]) -> None:
        seen = dict(match for sighting in sightings for match in sighting.matches)
        for item in self._constraints.entries:
            points, form = float(self._scores(item.segment)[photo, 0]), (item.plural, item.plural)
            if item.row is None:
                plan.slots.append(Slot(wording_of(item.spelt), item.segment, 0, points, form))
                continue
            confidence = max(seen.get(self._vocabulary.entry(item.row), 0), CONFIG.text_confidence(points))
            points = max(points, _points(confidence)) if item.segment.appearances else points
            slot = self._slot(plan, item.row, points, confidence, item.spelt)
            if item.plural:  # It is said as it was typed, whatever the entry's grammar.
                slot = replace(slot, wording=Wording(item.spelt.name, item.spelt.plural, None))
            plan.slots.append(replace(slot, must_say=form))

    def _add_names(self, plan: Plan, photo: int, sightings: Sequence[Sighting]) -> None:
        """Name each thing that is recognised surely enough. For the others, list the candidates and say the kind."""
        vocabulary, asked = self._vocabulary, self._constraints.min_confidence
        least, unsure, runners_up = CONFIG.min_confidence if asked is None else asked, [], []
        excluded = set(map(vocabulary.entry, self._constraints.excluded))
        required = {vocabulary.entry(item.row) for item in self._constraints.entries if item.row is not None}
        for sighting in sightings:
            entry, confidence = sighting.best
            likely = [match for match in sighting.matches if match.confidence >= CONFIG.candidate_confidence]
            if any(match.entry in required for match in likely):
                continue  # The user has said which one this is.
            allowed = [match for match in likely if match.entry not in excluded]
            if entry in excluded or confidence < least or len(plan.forced) >= MAX_CONSTRAINTS:
                unsure.append(allowed)
                continue
            slot = self._slot(plan, vocabulary.row_of(entry), _points(confidence), confidence)
            self._append(plan, replace(slot, box=sighting.box), forced=self._may_force(plan))
            kind = vocabulary.role(vocabulary.row_of(entry)).kind
            plan.detections.append(Detection(entry.name, entry.id, kind, round(confidence, 3), sighting.box))
            runners_up += allowed
        named = {slot.entry for slot in plan.slots}
        for entry, confidence in sorted(chain(runners_up, *unsure), key=lambda match: -match.confidence):
            if entry not in named and len(plan.candidates) < _MOST_CANDIDATES:
                kind = vocabulary.role(vocabulary.row_of(entry)).kind
                plan.candidates.append(Candidate(entry.name, entry.id, kind, round(confidence, 3)))
                named.add(entry)
        for matches in filter(None, unsure[:1]):
            self._add_kind(plan, photo, matches)

    def _add_kind(self, plan: Plan, photo: int, matches: Sequence[Match]) -> None:
        """Force the kind of an unsure thing, if the photo suits the word or probably shows one of that kind."""
        entry, row = matches[0].entry, self._vocabulary.row_of(matches[0].entry)
        kind, noun = self._vocabulary.role(row).kind, self._vocabulary.kind(row)
        if not (noun and self._may_force(plan)) or self._is_ruled_out(kind, plan):
            return
        points = float(self._scores(noun)[photo, 0])
        given = sum(match.confidence for match in matches if match.entry.kind == kind)
        if points > self._model.settings.decoding.force_threshold or given >= 0.5:
            plan.avoided |= with_synonyms([kind], self._vocabulary)
            wording = noun_wording(noun.entries[0].name, noun.entries[0].plural, mass=entry.grammar == "mass")
            self._append(plan, Slot(wording, noun, 0, points), forced=True)

    def _is_ruled_out(self, kind: str, plan: Plan) -> bool:
        words, constraints = split_words(kind), self._constraints
        required = any(holds(split_words(text), [words]) for text in constraints.required)
        return required or words in plan.avoided | constraints.avoided or holds(words, constraints.forbidden)

    @staticmethod
    def _append(plan: Plan, slot: Slot, forced: bool) -> None:
        plan.slots.append(replace(slot, must_say=EITHER_FORM) if forced else slot)
        plan.forced += [slot.wording.singular] if forced else []

    def _add_retrieved(self, plans: list[Plan]) -> None:
        """Fill the prefixes by score. The model seldom dares a new word, so the best is forced if it scores well."""
        vocabulary, settings = self._vocabulary, self._model.settings
        decoding, top_k = settings.decoding, settings.retrieval.top_k
        scores = self._constraints.restricted(vocabulary.columns(self._scores))
        for photo, plan in enumerate(plans):
            said = [vocabulary.named(slot.entry.name) for slot in plan.slots if slot.entry]
            scores[photo, [*said, *(row for phrase in plan.avoided for row in vocabulary.holding(phrase))]] = -torch.inf
        best_new = vocabulary.best(scores.masked_fill(~vocabulary.new, -torch.inf), max(1, decoding.most_forced))
        for plan, new, ranked in zip(plans, best_new, vocabulary.best(scores, top_k), strict=True):
            for row, points in new[: decoding.most_forced]:
                if points > decoding.force_threshold and self._may_force(plan) and self._is_sure(row, points):
                    self._append(plan, self._slot(plan, row, points, CONFIG.text_confidence(points)), forced=True)
                    entry = vocabulary.entry(row)
                    plan.avoided |= (doubles := doubles_of(entry.name, entry.definition, vocabulary.spelt))
                    taken = {row, *(other for phrase in doubles for other in vocabulary.spelt(phrase))}
                    ranked = [pair for pair in ranked if pair[0] not in taken]
            for row, points in ranked:
                if len(plan.slots) >= top_k or not self._is_sure(row, points):
                    continue
                if not self._needs_finding(row):
                    entry, confidence = vocabulary.entry(row), CONFIG.text_confidence(points)
                    plan.slots.append(Slot(wording_of(entry), *vocabulary.locate(row), points, None, entry, confidence))
                elif points > decoding.force_threshold and not self._constraints.may_force:
                    plan.slots.append(self._slot(plan, row, points, CONFIG.text_confidence(points)))

    def _needs_finding(self, row: int) -> bool:
        """Whether the entry is a user's name that the model can't weigh by itself, and so must not slip in unforced."""
        (segment, place), role = self._vocabulary.locate(row), self._vocabulary.role(row)
        made_up = any(map(str.isupper, segment.entries[place].name)) and segment.keys.trust[place] < 0.5
        return bool(role.is_users and segment.keys.new[place] and (role.is_name or made_up))

    def _is_sure(self, row: int, points: float) -> bool:
        least = self._constraints.min_confidence
        return least is None or CONFIG.text_confidence(points) >= least or not self._vocabulary.role(row).is_users


def _points(confidence: float) -> float:
    """Put a recognised name's confidence on the scale of the other entries' scores."""
    share = min(max(confidence, 0.001), 0.999)
    return CONFIDENT_SCORE + math.log(share / (1 - share))
