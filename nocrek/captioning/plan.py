"""What recognition hands to planning, what planning hands to writing, and what writing hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from nocrek.captioning.caption import Alternative, Candidate, Caption, Detection, Mention, Retrieved
from nocrek.captioning.constraints import Constraints
from nocrek.knowledge.entry import Entry, built_in_words, folded, is_namesake
from nocrek.language.grammar import Usage, Wording
from nocrek.language.words import Phrase, plural_of
from nocrek.models.bundle import Model
from nocrek.recognition.roles import Role, role_of
from nocrek.recognition.sightings import Sighting
from nocrek.vision.photo import Photo
from nocrek.vocabulary.segment import Segment

EITHER_FORM = (0, 1)


@dataclass(frozen=True)
class Slot:
    """An entry that the caption may say. The model reads `segment`'s row, which for a name is that of its kind."""

    wording: Wording
    segment: Segment
    row: int
    score: float = -torch.inf
    """In points. -inf if the entry was not retrieved."""
    must_say: tuple[int, int] | None = None
    """The forms that meet this slot's constraint: 0 is the singular and 1 the plural."""
    entry: Entry | None = None
    """None for a word that is not in the knowledge."""
    detection: Detection | None = None
    """For an entry of the user's, its confidence and box. If the caption says such a slot, it has a mention."""
    found: bool = True
    """False for a required name that the photo does not bear out."""


class Batch(NamedTuple):
    """Photos that are planned and written together."""

    model: Model
    photos: Sequence[Photo]
    regions: Tensor
    """(photos, regions, width), in fp32 on the model's device."""
    sightings: Sequence[Sequence[Sighting]]
    constraints: Constraints


class Draft(NamedTuple):
    """A written sentence."""

    text: str
    spans: dict[int, tuple[int, int]]
    """The start and end in `text` of each slot that was said, by its place in the plan."""
    alternatives: tuple[Alternative, ...] = ()


@dataclass
class Plan:
    """What one photo's caption may and must say."""

    slots: list[Slot] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)
    avoided: set[Phrase] = field(default_factory=set)
    """Words that would say a slot's thing a second time."""
    candidates: list[Candidate] = field(default_factory=list)
    detections: list[Detection] = field(default_factory=list)
    """What recognition found. An entry that is known by its text alone joins them when it is said."""

    def caption(self, draft: Draft, knowledge_version: int) -> Caption:
        ranked = sorted(self.slots, key=lambda slot: -round(slot.score, 3))
        said = [(self.slots[place], span) for place, span in draft.spans.items()]
        by_text = (slot.detection for slot, _ in said if slot.found)
        return Caption(
            caption=draft.text,
            retrieved=tuple(
                Retrieved(slot.entry.name, round(slot.score, 2))
                for slot in ranked
                if slot.entry and slot.score > -torch.inf
            ),
            forced=tuple(self.forced),
            knowledge_version=knowledge_version,
            mentions=tuple(
                Mention(thing.name, thing.id, *span, thing.confidence, thing.box if slot.found else None)
                for slot, span in said
                if (thing := slot.detection)
            ),
            candidates=tuple(self.candidates),
            alternatives=draft.alternatives,
            detections=tuple(dict.fromkeys([*self.detections, *filter(None, by_text)])),
        )


def wording_of(entry: Entry, role: Role | None = None, stands_in: bool = False, leads: bool = False) -> Wording:
    """Choose an entry's spellings and its rules. One that `stands_in` for its kind and `leads` opens the caption."""
    role, name, plural = role or role_of(entry), entry.name, entry.plural
    if is_namesake(name) and not role.is_name:  # A catalogue's "Banana" is a banana.
        name, plural = folded(name), built_in_words()[folded(name)]["plural"] or plural_of(folded(name))
    has_rules = stands_in or role.grammar != "count" or role.is_name
    usage = Usage(role.grammar, bool(plural), leads) if has_rules else None
    return Wording(name, plural if plural and role.grammar != "proper" else name, usage)
