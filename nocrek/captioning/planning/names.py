"""Starts a plan with the required entries and with the things that recognition found."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nocrek.captioning.caption import Candidate, Detection
from nocrek.captioning.constraints import with_synonyms
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.captioning.plan import Plan, Slot, wording_of
from nocrek.captioning.planning.context import PlanContext
from nocrek.captioning.planning.naming import Names, name_things
from nocrek.knowledge.entry import Entry
from nocrek.language.grammar import Usage, Wording, noun_wording
from nocrek.language.words import holds, split_words
from nocrek.models.nocrek import CONFIDENT_SCORE
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match, Sighting
from nocrek.vision.photo import WHOLE
from nocrek.vision.regions import nested

_MOST_CANDIDATES = 5
_PLURAL_SUPPORT = 0.1  # The support that "dogs" needs before a second dog is said.


class NamePlanner:
    def __init__(self, context: PlanContext) -> None:
        self._context, self._constraints, self._vocabulary = context, context.constraints, context.vocabulary
        self._excluded = set(map(self._vocabulary.entry, self._constraints.excluded))
        rows = (item.row for item in self._constraints.entries if item.row is not None)
        self._required = list(map(self._vocabulary.entry, rows))

    def plan(self, photo: int, sightings: Sequence[Sighting]) -> Plan:
        """Start the plan of the photo at this place in the batch."""
        plan = Plan(forced=list(self._constraints.required))
        names = name_things(sightings, self._context.bar, self._required)
        self._add_required(plan, photo, names)
        self._add_names(plan, names)
        self._add_company(plan, photo, sightings)
        for thing in names.unsure[:1]:
            self._add_kind(plan, photo, thing.matches)
        return plan

    def _add_required(self, plan: Plan, photo: int, names: Names) -> None:
        for item in self._constraints.entries:
            points, form = float(self._context.scores(item.segment)[photo, 0]), (item.plural, item.plural)
            if item.row is None:
                plan.slots.append(Slot(wording_of(item.spelt), item.segment, 0, points, form))
                continue
            entry = self._vocabulary.entry(item.row)
            thing = names.required.get(entry) or Sighting(WHOLE, (Match(entry, CONFIG.text_confidence(points)),))
            points = max(points, _points(thing.best.confidence)) if item.segment.appearances else points
            slot = self._context.slot(plan, item.row, points, item.spelt)
            if item.plural:  # It is said as it was typed, whatever the entry's grammar.
                slot = replace(slot, wording=Wording(item.spelt.name, item.spelt.plural, None))
            detection = (
                self._context.detection(thing.best, thing.box) if self._vocabulary.role(item.row).is_users else None
            )
            plan.slots.append(
                replace(slot, must_say=form, detection=detection, found=thing.best.confidence >= self._context.bar)
            )

    def _add_names(self, plan: Plan, names: Names) -> None:
        """List every thing that was found, and give slots to the most prominent."""
        plan.detections = [self._context.detection(thing.best, thing.box) for thing in names.found]
        plan.candidates = [
            Candidate(**vars(self._context.detection(thing.best, thing.box)))
            for thing in names.candidates
            if thing.best.entry not in self._excluded
        ][:_MOST_CANDIDATES]
        said = dict[Entry, Detection]()
        for thing, detection in zip(names.found, plan.detections, strict=True):
            if thing.best.entry not in self._excluded:
                said.setdefault(thing.best.entry, detection)
        for entry in list(said)[: MAX_CONSTRAINTS - len(plan.forced)]:
            slot = self._context.slot(plan, self._vocabulary.row_of(entry), _points(said[entry].confidence))
            self._context.append(plan, replace(slot, detection=said[entry]))

    def _add_company(self, plan: Plan, photo: int, sightings: Sequence[Sighting]) -> None:
        """Say "another dog" beside Luna, if one was seen apart from her and the photo supports the word "dogs"."""
        named = [(slot, slot.entry, slot.detection) for slot in plan.slots if slot.entry and slot.detection]
        for slot, entry, thing in named:
            row = self._vocabulary.row_of(entry)
            is_only_name = sum(other.kind == thing.kind for *_, other in named) == 1
            is_proper = self._vocabulary.role(row).grammar == "proper" and entry not in self._vocabulary.gallery.goods
            if not (slot.found and is_only_name and is_proper and (noun := self._vocabulary.kind(row))):
                continue
            others = (seen.box for seen in sightings if self._context.kind(seen.best.entry) == thing.kind)
            if all(nested(box, thing.box) for box in others) or not self._shows_several(photo, noun.entries[0]):
                continue
            phrase = f"another {thing.kind}"
            if self._context.may_force(plan) and not holds(split_words(phrase), self._constraints.forbidden):
                self._context.append(plan, Slot(Wording(phrase, phrase, Usage("proper", False)), noun, 0, slot.score))

    def _shows_several(self, photo: int, noun: Entry) -> bool:
        (singular, plural), lexicon, grounding = noun.forms, self._context.model.lexicon, self._context.model.grounding
        if not grounding or singular == plural or plural[-1] not in lexicon.ids:
            return False
        support = grounding.support(self._context.regions[photo], self._context.model.settings.extractor)
        return bool(support[lexicon.ids[plural[-1]]].exp() > _PLURAL_SUPPORT)

    def _add_kind(self, plan: Plan, photo: int, matches: Sequence[Match]) -> None:
        """Force the kind of an unsure thing, if the photo suits the word or probably shows one of that kind."""
        entry = matches[0].entry
        kind, noun = self._context.kind(entry), self._vocabulary.kind(self._vocabulary.row_of(entry))
        if not (noun and self._context.may_force(plan)) or self._is_ruled_out(kind, plan):
            return
        points = float(self._context.scores(noun)[photo, 0])
        given = sum(match.confidence for match in matches if match.entry.kind == kind)
        if points > self._context.model.settings.decoding.force_threshold or given >= 0.5:
            plan.avoided |= with_synonyms([kind], self._vocabulary)
            wording = noun_wording(noun.entries[0].name, noun.entries[0].plural, mass=entry.grammar == "mass")
            self._context.append(plan, Slot(wording, noun, 0, points))

    def _is_ruled_out(self, kind: str, plan: Plan) -> bool:
        words, constraints = split_words(kind), self._constraints
        required = any(holds(split_words(text), [words]) for text in constraints.required)
        return required or words in plan.avoided | constraints.avoided or holds(words, constraints.forbidden)


def _points(confidence: float) -> float:
    """Put a recognised name's confidence on the scale of the other entries' scores."""
    share = min(max(confidence, 0.001), 0.999)
    return CONFIDENT_SCORE + math.log(share / (1 - share))
