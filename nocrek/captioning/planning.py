"""Chooses the entries in each photo's prefix, and which of them the caption must say."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from nocrek.captioning.caption import Candidate, Detection
from nocrek.captioning.constraints import Constraints, with_synonyms
from nocrek.captioning.naming import Names, name_things
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.captioning.plan import EITHER_FORM, Plan, Slot, wording_of
from nocrek.knowledge.entry import Entry
from nocrek.language.genus import doubles_of
from nocrek.language.grammar import Usage, Wording, noun_wording
from nocrek.language.words import holds, split_words
from nocrek.models.bundle import Model
from nocrek.models.nocrek import CONFIDENT_SCORE
from nocrek.models.retrieval import shortlists
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match, Sighting
from nocrek.vision.photo import WHOLE, Box
from nocrek.vision.regions import appearance, nested
from nocrek.vocabulary.alternatives import alternatives, best_lead
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

_MOST_CANDIDATES = 5
_MOST_SCORED = 8192  # Of more entries than this, only a shortlist is scored in full.
_LEAD = 1.0  # Points by which one entry must beat another to be clearly the better.
_PLURAL_SUPPORT = 0.1  # The support that "dogs" needs before a second dog is said.
_DEPTH = 3  # Alternatives are sought among this many times as many entries as the prefix holds.


class Planner:
    """Plans the captions of regions (photos, regions, width): required words, then names, then retrieved words."""

    def __init__(self, model: Model, regions: Tensor, constraints: Constraints) -> None:
        self._model, self._regions, self._constraints = model, regions, constraints
        self._vocabulary, self._features = constraints.vocabulary, model.network.region_features(regions)
        self._scorer, self._scores = scorer_for(model.settings.keys), cache(self._score)
        self._excluded = set(map(self._vocabulary.entry, constraints.excluded))
        # The papers' keys give no calibrated confidence, so their models have no bar unless the user sets one.
        default = CONFIG.min_confidence if self._scorer.recognises else 0.0
        self._bar = default if constraints.min_confidence is None else constraints.min_confidence

    def _score(self, segment: Segment) -> Tensor:
        keys = segment.to(self._regions.device).text_keys if len(segment.entries) == 1 else segment.text_keys
        if len(keys.new) <= _MOST_SCORED or self._constraints.subset is not None or not self._scorer.recognises:
            return self._scorer.score(self._model, self._regions, self._features, keys)
        scores = self._regions.new_full((len(self._regions), len(keys.new)), -torch.inf)
        for photo, rows in enumerate(shortlists(appearance(self._regions, self._model.settings.extractor), keys)):
            regions, features = self._regions[photo, None], self._features[photo, None]
            scores[photo, rows] = self._scorer.score(self._model, regions, features, keys.only(rows))[0]
        return scores

    def plans(self, sightings: Sequence[Sequence[Sighting]]) -> list[Plan]:
        plans = [Plan(forced=list(self._constraints.required)) for _ in self._regions]
        required = [self._vocabulary.entry(item.row) for item in self._constraints.entries if item.row is not None]
        for photo, (plan, seen) in enumerate(zip(plans, sightings, strict=True)):
            names = name_things(seen, self._bar, required)
            self._add_required(plan, photo, names)
            self._add_names(plan, names)
            self._add_company(plan, photo, seen)
            for thing in names.unsure[:1]:
                self._add_kind(plan, photo, thing.matches)
        if self._vocabulary:
            self._add_retrieved(plans)
        return plans

    def _may_force(self, plan: Plan) -> bool:
        return self._constraints.may_force and len(plan.forced) < MAX_CONSTRAINTS

    def _append(self, plan: Plan, slot: Slot) -> None:
        """Add a slot that the caption must say, unless forcing is off or there is no room."""
        forced = self._may_force(plan)
        plan.slots.append(replace(slot, must_say=EITHER_FORM) if forced else slot)
        plan.forced += [slot.wording.singular] if forced else []

    def _kind(self, entry: Entry) -> str:
        return self._vocabulary.role(self._vocabulary.row_of(entry)).kind

    def _detection(self, match: Match, box: Box) -> Detection:
        left, top, right, bottom = (round(share, 4) for share in box)
        entry, confidence = match.entry, round(match.confidence, 3)
        return Detection(entry.name, entry.id, self._kind(entry), confidence, (left, top, right, bottom))

    def _slot(self, plan: Plan, row: int, score: float, spelt: Entry | None = None) -> Slot:
        """Make the slot of an entry. One that has a kind takes the kind's place, and rules its words out."""
        entry, (segment, place) = self._vocabulary.entry(row), self._vocabulary.locate(row)
        role = segment.role(place)
        if stands_in := bool(role.kind or place in segment.appearances):
            plan.avoided |= with_synonyms(role.aliases, self._vocabulary)
            segment, place = (segment.kinds[place], 0) if place in segment.kinds else (segment, place)
        leads = stands_in and not any(slot.wording.usage and slot.wording.usage.leads for slot in plan.slots)
        return Slot(wording_of(spelt or entry, role, stands_in, leads), segment, place, score, entry=entry)

    def _add_required(self, plan: Plan, photo: int, names: Names) -> None:
        for item in self._constraints.entries:
            points, form = float(self._scores(item.segment)[photo, 0]), (item.plural, item.plural)
            if item.row is None:
                plan.slots.append(Slot(wording_of(item.spelt), item.segment, 0, points, form))
                continue
            entry = self._vocabulary.entry(item.row)
            thing = names.required.get(entry) or Sighting(WHOLE, (Match(entry, CONFIG.text_confidence(points)),))
            points = max(points, _points(thing.best.confidence)) if item.segment.appearances else points
            slot = self._slot(plan, item.row, points, item.spelt)
            if item.plural:  # It is said as it was typed, whatever the entry's grammar.
                slot = replace(slot, wording=Wording(item.spelt.name, item.spelt.plural, None))
            detection = self._detection(thing.best, thing.box) if self._vocabulary.role(item.row).is_users else None
            plan.slots.append(
                replace(slot, must_say=form, detection=detection, found=thing.best.confidence >= self._bar)
            )

    def _add_names(self, plan: Plan, names: Names) -> None:
        """List every thing that was found, and give slots to the most prominent."""
        plan.detections = [self._detection(thing.best, thing.box) for thing in names.found]
        plan.candidates = [
            Candidate(**vars(self._detection(thing.best, thing.box)))
            for thing in names.candidates
            if thing.best.entry not in self._excluded
        ][:_MOST_CANDIDATES]
        said = dict[Entry, Detection]()
        for thing, detection in zip(names.found, plan.detections, strict=True):
            if thing.best.entry not in self._excluded:
                said.setdefault(thing.best.entry, detection)
        for entry in list(said)[: MAX_CONSTRAINTS - len(plan.forced)]:
            slot = self._slot(plan, self._vocabulary.row_of(entry), _points(said[entry].confidence))
            self._append(plan, replace(slot, detection=said[entry]))

    def _add_company(self, plan: Plan, photo: int, sightings: Sequence[Sighting]) -> None:
        """Say "another dog" beside Luna, if one was seen apart from her and the photo supports the word "dogs"."""
        named = [(slot, slot.entry, slot.detection) for slot in plan.slots if slot.entry and slot.detection]
        for slot, entry, thing in named:
            row = self._vocabulary.row_of(entry)
            is_only_name = sum(other.kind == thing.kind for *_, other in named) == 1
            is_proper = self._vocabulary.role(row).grammar == "proper" and entry not in self._vocabulary.gallery.goods
            if not (slot.found and is_only_name and is_proper and (noun := self._vocabulary.kind(row))):
                continue
            others = (seen.box for seen in sightings if self._kind(seen.best.entry) == thing.kind)
            if all(nested(box, thing.box) for box in others) or not self._shows_several(photo, noun.entries[0]):
                continue
            phrase = f"another {thing.kind}"
            if self._may_force(plan) and not holds(split_words(phrase), self._constraints.forbidden):
                self._append(plan, Slot(Wording(phrase, phrase, Usage("proper", False)), noun, 0, slot.score))

    def _shows_several(self, photo: int, noun: Entry) -> bool:
        (singular, plural), lexicon, grounding = noun.forms, self._model.lexicon, self._model.grounding
        if not grounding or singular == plural or plural[-1] not in lexicon.ids:
            return False
        support = grounding.support(self._regions[photo], self._model.settings.extractor)
        return bool(support[lexicon.ids[plural[-1]]].exp() > _PLURAL_SUPPORT)

    def _add_kind(self, plan: Plan, photo: int, matches: Sequence[Match]) -> None:
        """Force the kind of an unsure thing, if the photo suits the word or probably shows one of that kind."""
        entry = matches[0].entry
        kind, noun = self._kind(entry), self._vocabulary.kind(self._vocabulary.row_of(entry))
        if not (noun and self._may_force(plan)) or self._is_ruled_out(kind, plan):
            return
        points = float(self._scores(noun)[photo, 0])
        given = sum(match.confidence for match in matches if match.entry.kind == kind)
        if points > self._model.settings.decoding.force_threshold or given >= 0.5:
            plan.avoided |= with_synonyms([kind], self._vocabulary)
            wording = noun_wording(noun.entries[0].name, noun.entries[0].plural, mass=entry.grammar == "mass")
            self._append(plan, Slot(wording, noun, 0, points))

    def _is_ruled_out(self, kind: str, plan: Plan) -> bool:
        words, constraints = split_words(kind), self._constraints
        required = any(holds(split_words(text), [words]) for text in constraints.required)
        return required or words in plan.avoided | constraints.avoided or holds(words, constraints.forbidden)

    def _add_retrieved(self, plans: list[Plan]) -> None:
        """Fill the prefixes by score. The model seldom dares a new word, so the best is forced if it scores well."""
        vocabulary, settings = self._vocabulary, self._model.settings
        decoding, top_k = settings.decoding, settings.retrieval.top_k
        scores = self._constraints.restricted(vocabulary.columns(self._scores))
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
            taught = [pair for pair in ranked[:1] if self._scorer.recognises and vocabulary.role(pair[0]).is_users]
            room = len(plan.forced) + decoding.most_forced
            for row, points in leaders + [pair for pair in taught if pair[1] > decoding.force_threshold]:
                has_room = self._may_force(plan) and len(plan.forced) < room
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
            lead = partial(best_lead, vocabulary, appearance(self._regions[photo], self._model.settings.extractor))
            rivals, own = self._alternatives(row, list(scores)), with_synonyms([entry.name], vocabulary)
            if any(scores[rival] > slot.score + _LEAD and lead(row, rival) < _LEAD for rival in rivals):
                plan.avoided |= own
                return
            beaten = (vocabulary.entry(rival).name for rival in rivals if lead(rival, row) < 2 * _LEAD)
            plan.avoided |= with_synonyms(beaten, vocabulary) - own
        self._append(plan, slot)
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
        is_found = role.is_users and confidence >= self._bar
        detection = self._detection(Match(entry, confidence), WHOLE) if is_found else None
        is_new, has_capital = bool(segment.keys.new[place]), entry.name != entry.name.lower()
        if not (role.is_users and (is_new or role.is_name or has_capital)):  # An everyday word needs no bar.
            return Slot(wording_of(entry, role), segment, place, points, entry=entry, detection=detection)
        # The model can't weigh a name whose sense it doesn't know, so that is offered only as a leader.
        is_opaque = is_new and (role.is_name or (has_capital and segment.keys.trust[place] < 0.5))
        forced = [self._vocabulary.row_of(slot.entry) for slot in plan.slots if slot.entry and slot.must_say]
        if not is_found or (is_opaque and not is_leader) or self._alternatives(row, forced):
            return None
        self._rule_out_alternatives(plan, row, rows)
        return replace(self._slot(plan, row, points), detection=detection)

    def _rule_out_alternatives(self, plan: Plan, row: int, rows: Sequence[int]) -> None:
        """Avoid those of the photo's best `rows` that are other words for a user's entry: "dog" beside "beagle"."""
        subject = next((other for other in rows if not self._vocabulary.new[other]), None)
        names = (self._vocabulary.entry(other).name for other in self._alternatives(row, rows, subject))
        plan.avoided |= with_synonyms(names, self._vocabulary)

    def _alternatives(self, row: int, rows: Sequence[int], subject: int | None = None) -> list[int]:
        """The papers' keys are not calibrated for this, so they have none."""
        return alternatives(self._vocabulary, row, rows, subject) if self._scorer.recognises else []


def _points(confidence: float) -> float:
    """Put a recognised name's confidence on the scale of the other entries' scores."""
    share = min(max(confidence, 0.001), 0.999)
    return CONFIDENT_SCORE + math.log(share / (1 - share))
