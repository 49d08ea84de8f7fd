"""What planning hands to writing, and what writing hands back."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from nocrek.captioning.caption import Alternative, Candidate, Caption, Detection, Mention, Retrieved
from nocrek.knowledge.entry import Entry
from nocrek.language.grammar import Usage, Wording
from nocrek.language.words import Phrase
from nocrek.recognition.roles import role_of
from nocrek.vision.photo import Box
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
    confidence: float = 0.0
    box: Box | None = None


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

    def caption(self, draft: Draft, knowledge_version: int) -> Caption:
        ranked = sorted(self.slots, key=lambda slot: -round(slot.score, 3))
        said = [(self.slots[place], span) for place, span in draft.spans.items()]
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
                Mention(slot.entry.name, slot.entry.id, *span, round(slot.confidence, 3), slot.box)
                for slot, span in said
                if slot.entry and role_of(slot.entry).is_users
            ),
            candidates=tuple(self.candidates),
            alternatives=draft.alternatives,
            detections=tuple(self.detections),
        )


def wording_of(entry: Entry, leads: bool = False) -> Wording:
    """Choose an entry's spellings and its rules. `leads` asks for it as the caption's subject."""
    role = role_of(entry)
    usage = Usage(role.grammar, bool(entry.plural), leads) if leads or role.grammar != "count" or role.is_name else None
    return Wording(entry.name, entry.plural if entry.plural and role.grammar != "proper" else entry.name, usage)
