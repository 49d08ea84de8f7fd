"""Chooses the entries in each photo's prefix, and which of them the caption must say."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain

import torch
from torch import Tensor

from nocrek.captioning.caption import Candidate
from nocrek.captioning.constraints import Constraints, with_synonyms
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.knowledge.entry import Entry
from nocrek.language.genus import doubles_of
from nocrek.language.words import Phrase, holds, split_words
from nocrek.models.bundle import Model
from nocrek.models.nocrek import CONFIDENT_SCORE
from nocrek.recognition.gallery import DEFAULT_CONFIDENCE, LEAST_CONFIDENCE, Sighting, leniency_of, text_confidence
from nocrek.recognition.whitening import whitening_for
from nocrek.vision.regions import corners_of
from nocrek.vocabulary.kinds import kind_of
from nocrek.vocabulary.naming import Wording, is_name, is_own, kind_wording, wording_of
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

_MOST_CANDIDATES = 5
_EITHER_FORM = (0, 1)


@dataclass(frozen=True)
class Slot:
    """One entry of the prefix. The model reads `segment`'s row, which for a name is that of its kind."""

    wording: Wording
    segment: Segment
    row: int
    score: float
    must_say: tuple[int, int] | None = None
    """The forms that meet this slot's constraint: 0 is the singular and 1 the plural."""
    entry: Entry | None = None
    """None for a word that is not in the knowledge."""
    confidence: float = 0.0


@dataclass
class Plan:
    slots: list[Slot] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)
    avoided: set[Phrase] = field(default_factory=set)
    """Words that would say a slot's thing a second time."""
    candidates: list[Candidate] = field(default_factory=list)


class Planner:
    """Plans the captions of regions (photos, regions, width): required words, then names, then retrieved words."""

    def __init__(self, model: Model, regions: Tensor, constraints: Constraints) -> None:
        self._model, self._regions, self._constraints = model, regions, constraints
        self._vocabulary, self._features = constraints.vocabulary, model.network.region_features(regions)
        self._kind = cache(lambda row: kind_of(model, self._vocabulary, row))
        self._scores = cache(self._score)

    def _score(self, segment: Segment) -> Tensor:
        keys = segment.to(self._regions.device).text_keys if len(segment.entries) == 1 else segment.text_keys
        return scorer_for(self._model.settings.keys).score(self._model, self._regions, self._features, keys)

    def plans(self) -> list[Plan]:
        plans = [Plan(forced=list(self._constraints.required)) for _ in self._regions]
        for photo, plan in enumerate(plans):
            sightings = self._sightings(photo)
            self._add_required(plan, photo, sightings)
            self._add_names(plan, photo, sightings)
        if self._vocabulary:
            self._add_retrieved(plans)
        return plans

    def _sightings(self, photo: int) -> list[Sighting]:
        if not self._vocabulary.gallery:
            return []
        regions, subset, settings = self._regions[photo].cpu(), self._constraints.subset, self._model.settings
        among = None if subset is None else {*subset, *(item.row for item in self._constraints.entries)}
        cells, corners = whitening_for(self._model)(regions), corners_of(regions, settings.extractor)
        return self._vocabulary.gallery.recognise(cells, corners, among, leniency_of(settings.retrieval))

    def _may_force(self, plan: Plan) -> bool:
        return self._constraints.may_force and len(plan.forced) < MAX_CONSTRAINTS

    def _slot(self, plan: Plan, row: int, score: float, confidence: float, spelt: Entry | None = None) -> Slot:
        """Make the slot of an entry. One that has a kind takes the kind's place, and rules its words out."""
        entry, (segment, own) = self._vocabulary.entry(row), self._vocabulary.locate(row)
        stands_in = bool(entry.kind or (own in segment.appearances and segment.text_keys.text_offset[own].isinf()))
        if stands_in:
            kind = self._kind(row)
            plan.avoided |= with_synonyms(filter(None, (kind.name, *kind.aliases)), self._vocabulary)
            segment, own = (kind.noun, 0) if kind.noun else (segment, own)
        return Slot(wording_of(spelt or entry, leads=stands_in), segment, own, score, None, entry, confidence)

    def _add_required(self, plan: Plan, photo: int, sightings: list[Sighting]) -> None:
        seen = {row: confidence for sighting in sightings for row, confidence in sighting}
        for item in self._constraints.entries:
            points, form = float(self._scores(item.segment)[photo, 0]), (item.plural, item.plural)
            if item.row is None:
                plan.slots.append(Slot(wording_of(item.spelt), item.segment, 0, points, form))
                continue
            confidence = max(seen.get(item.row, 0), text_confidence(points))
            points = max(points, _points(confidence)) if item.segment.appearances else points
            slot = self._slot(plan, item.row, points, confidence, item.spelt)
            if item.plural:  # It is said as it was typed, whatever the entry's grammar.
                slot = replace(slot, wording=Wording(item.spelt.name, item.spelt.plural, None))
            plan.slots.append(replace(slot, must_say=form))

    def _add_names(self, plan: Plan, photo: int, sightings: list[Sighting]) -> None:
        """Name each thing that is recognised surely enough. For the others, list the candidates and say the kind."""
        asked, excluded = self._constraints.min_confidence, set(self._constraints.excluded)
        least, unsure, runners_up = DEFAULT_CONFIDENCE if asked is None else asked, [], []
        required = {item.row for item in self._constraints.entries}
        for sighting in sightings:
            row, confidence = sighting[0]
            if required & {row for row, share in sighting if share >= LEAST_CONFIDENCE}:
                continue  # The user has said which one this is.
            if row in excluded or confidence < least or len(plan.forced) >= MAX_CONSTRAINTS:
                unsure.append([pair for pair in sighting if pair[0] not in excluded and pair[1] >= LEAST_CONFIDENCE])
                continue
            slot = self._slot(plan, row, _points(confidence), confidence)
            self._append(plan, slot, forced=self._may_force(plan))
            runners_up += [pair for pair in sighting[1:] if pair[0] not in excluded and pair[1] >= LEAST_CONFIDENCE]
        named = {slot.entry for slot in plan.slots}
        for row, confidence in sorted(chain(runners_up, *unsure), key=lambda pair: -pair[1]):
            if (entry := self._vocabulary.entry(row)) not in named and len(plan.candidates) < _MOST_CANDIDATES:
                plan.candidates.append(Candidate(entry.name, entry.id, self._kind(row).name, round(confidence, 3)))
                named.add(entry)
        for sighting in filter(None, unsure[:1]):
            self._add_kind(plan, photo, sighting)

    def _add_kind(self, plan: Plan, photo: int, sighting: Sighting) -> None:
        """Force the kind of an unsure thing, if the photo suits the word or probably shows one of that kind."""
        kind, entry = self._kind(sighting[0][0]), self._vocabulary.entry(sighting[0][0])
        if not (kind.noun and self._may_force(plan)) or self._is_ruled_out(kind.name, plan):
            return
        points = float(self._scores(kind.noun)[photo, 0])
        given = sum(share for row, share in sighting if self._vocabulary.entry(row).kind == kind.name)
        if points > self._model.settings.decoding.force_threshold or given >= 0.5:
            plan.avoided |= with_synonyms([kind.name], self._vocabulary)
            self._append(plan, Slot(kind_wording(kind.noun.entries[0], entry), kind.noun, 0, points), forced=True)

    def _is_ruled_out(self, kind: str, plan: Plan) -> bool:
        words, constraints = split_words(kind), self._constraints
        required = any(holds(split_words(text), [words]) for text in constraints.required)
        return required or words in plan.avoided | constraints.avoided or holds(words, constraints.forbidden)

    @staticmethod
    def _append(plan: Plan, slot: Slot, forced: bool) -> None:
        plan.slots.append(replace(slot, must_say=_EITHER_FORM) if forced else slot)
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
                    self._append(plan, self._slot(plan, row, points, text_confidence(points)), forced=True)
                    entry = vocabulary.entry(row)
                    plan.avoided |= (doubles := doubles_of(entry.name, entry.definition, vocabulary.spelt))
                    taken = {row, *(other for phrase in doubles for other in vocabulary.spelt(phrase))}
                    ranked = [pair for pair in ranked if pair[0] not in taken]
            for row, points in ranked:
                if len(plan.slots) >= top_k or not self._is_sure(row, points):
                    continue
                if not self._needs_finding(row):
                    entry, confidence = vocabulary.entry(row), text_confidence(points)
                    plan.slots.append(Slot(wording_of(entry), *vocabulary.locate(row), points, None, entry, confidence))
                elif points > decoding.force_threshold and not self._constraints.may_force:
                    plan.slots.append(self._slot(plan, row, points, text_confidence(points)))

    def _needs_finding(self, row: int) -> bool:
        """Whether the entry is a user's name that the model can't weigh by itself, and so must not slip in unforced."""
        entry, (segment, own) = self._vocabulary.entry(row), self._vocabulary.locate(row)
        if not is_own(entry):
            return False
        return bool(
            segment.keys.new[own]
            and (is_name(entry) or (entry.name != entry.name.lower() and segment.keys.trust[own] < 0.5))
        )

    def _is_sure(self, row: int, points: float) -> bool:
        least = self._constraints.min_confidence
        return least is None or text_confidence(points) >= least or not is_own(self._vocabulary.entry(row))


def _points(confidence: float) -> float:
    """Put a recognised name's confidence on the scale of the other entries' scores."""
    share = min(max(confidence, 0.001), 0.999)
    return CONFIDENT_SCORE + math.log(share / (1 - share))
