"""Completes plans with the entries that score best by their names and definitions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from nocrek.captioning.constraints import with_synonyms
from nocrek.captioning.plan import Plan, Slot, wording_of
from nocrek.captioning.planning.context import PlanContext
from nocrek.language.genus import doubles_of
from nocrek.language.words import split_words
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match
from nocrek.vision.photo import WHOLE
from nocrek.vision.regions import appearance
from nocrek.vocabulary.alternatives import alternatives, best_lead

_LEAD = 1.0  # Points by which one entry must beat another to be clearly the better.
_DEPTH = 3  # Alternatives are sought among this many times as many entries as the prefix holds.


class RetrievalPlanner:
    def __init__(self, context: PlanContext) -> None:
        self._context, self._constraints, self._vocabulary = context, context.constraints, context.vocabulary

    def complete(self, plans: list[Plan]) -> None:
        """Fill the prefixes by score. The model seldom dares a new word, so the best is forced if it scores well."""
        vocabulary, settings = self._vocabulary, self._context.model.settings
        decoding, top_k = settings.decoding, settings.retrieval.top_k
        scores = self._constraints.restricted(vocabulary.columns(self._context.scores))
        for photo, plan in enumerate(plans):
            said = [vocabulary.row_of(slot.entry) for slot in plan.slots if slot.entry]
            scores[photo, [*said, *(row for phrase in plan.avoided for row in vocabulary.holding(phrase))]] = -torch.inf
        best_new = vocabulary.best(scores.masked_fill(~vocabulary.new, -torch.inf), max(1, decoding.most_forced))
        best = vocabulary.best(scores, top_k * _DEPTH)
        for photo, (plan, new, ranked) in enumerate(zip(plans, best_new, best, strict=True)):
            leaders = [pair for pair in new[: decoding.most_forced] if pair[1] > decoding.force_threshold]
            rows = [row for row, _ in ranked]
            for entry in [slot.entry for slot in plan.slots if slot.entry and slot.detection]:
                self._rule_out_alternatives(plan, vocabulary.row_of(entry), rows)
            # The model would say "dog" for a user's "husky" too, though it has met that word. New words come first.
            taught = [
                pair for pair in ranked[:1] if self._context.scorer.recognises and vocabulary.role(pair[0]).is_users
            ]
            room = len(plan.forced) + decoding.most_forced
            for row, points in leaders + [pair for pair in taught if pair[1] > decoding.force_threshold]:
                has_room = self._context.may_force(plan) and len(plan.forced) < room
                if has_room and (slot := self._retrieved_slot(plan, row, points, rows, is_leader=True)):
                    self._force_leader(plan, photo, slot, row, dict(ranked))
            for pair in ranked[:top_k]:
                if len(plan.slots) < top_k and (slot := self._retrieved_slot(plan, *pair, rows, pair in leaders)):
                    plan.slots.append(slot)

    def _force_leader(self, plan: Plan, photo: int, slot: Slot, row: int, scores: dict[int, float]) -> None:
        """Force a word, and rule out the other words for its thing. A built-in word gives way to a better one."""
        vocabulary, entry = self._vocabulary, self._vocabulary.entry(row)
        if slot.detection:
            self._rule_out_alternatives(plan, row, list(scores))
        else:
            regions = appearance(self._context.regions[photo], self._context.model.settings.extractor)
            lead = partial(best_lead, vocabulary, regions)
            rivals, spellings = self._alternatives(row, list(scores)), with_synonyms([entry.name], vocabulary)
            if any(scores[rival] > slot.score + _LEAD and lead(row, rival) < _LEAD for rival in rivals):
                plan.avoided |= spellings
                return
            beaten = (vocabulary.entry(rival).name for rival in rivals if lead(rival, row) < 2 * _LEAD)
            plan.avoided |= with_synonyms(beaten, vocabulary) - spellings
        self._context.append(plan, slot)
        plan.avoided |= doubles_of(entry.name, entry.definition, vocabulary.spelt)

    def _retrieved_slot(self, plan: Plan, row: int, points: float, rows: Sequence[int], is_leader: bool) -> Slot | None:
        """Make the slot of an entry that scores well by its text, or return None if it may not be said.

        `rows` are the photo's best entries. A leader is an entry that scores well enough to be forced.
        """
        (segment, place), role = self._vocabulary.locate(row), self._vocabulary.role(row)
        entry, confidence = segment.entries[place], CONFIG.text_confidence(points)
        spellings = {*entry.forms, *map(split_words, (*entry.synonyms, role.kind))}
        if spellings & plan.avoided or any(slot.entry == entry for slot in plan.slots):
            return None
        is_found = role.is_users and confidence >= self._context.bar
        detection = self._context.detection(Match(entry, confidence), WHOLE) if is_found else None
        is_new, has_capital = bool(segment.keys.new[place]), entry.name != entry.name.lower()
        if not (role.is_users and (is_new or role.is_name or has_capital)):  # An everyday word needs no bar.
            return Slot(wording_of(entry, role), segment, place, points, entry=entry, detection=detection)
        # The model can't weigh a name whose sense it doesn't know, so that is offered only as a leader.
        is_opaque = is_new and (role.is_name or (has_capital and segment.keys.trust[place] < 0.5))
        forced = [self._vocabulary.row_of(slot.entry) for slot in plan.slots if slot.entry and slot.must_say]
        if not is_found or (is_opaque and not is_leader) or self._alternatives(row, forced):
            return None
        self._rule_out_alternatives(plan, row, rows)
        return replace(self._context.slot(plan, row, points), detection=detection)

    def _rule_out_alternatives(self, plan: Plan, row: int, rows: Sequence[int]) -> None:
        """Avoid those of the photo's best `rows` that are other words for a user's entry: "dog" beside "beagle"."""
        subject = next((other for other in rows if not self._vocabulary.new[other]), None)
        names = (self._vocabulary.entry(other).name for other in self._alternatives(row, rows, subject))
        plan.avoided |= with_synonyms(names, self._vocabulary)

    def _alternatives(self, row: int, rows: Sequence[int], subject: int | None = None) -> list[int]:
        """The papers' keys are not calibrated for this, so they have none."""
        return alternatives(self._vocabulary, row, rows, subject) if self._context.scorer.recognises else []
