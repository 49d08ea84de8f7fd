"""Captioning with a pretrained writer. NOC-REK plans, and the writer continues a sentence that opens with the things.

The writer is shown "A cat and a dog", and goes on with "are lying on a sofa". The names then take the place of that
opening, so each stands where its thing does, and the writer never sees or guesses one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from nocrek.captioning.caption import Alternative
from nocrek.captioning.constraints import Constraints
from nocrek.captioning.nocrek import NocRekFamily
from nocrek.captioning.plan import Batch, Draft, Plan, Slot
from nocrek.common.hub import weights_digest
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import digest
from nocrek.language.genus import genus_of
from nocrek.language.sentences import counted, insertions, listed, whole_part, without_names
from nocrek.language.word_lists import ABOUT_PRINT
from nocrek.language.words import Phrase, article_for, holds, is_made_up, split_words
from nocrek.models.bundle import Model
from nocrek.models.pretrained import Continuation, PretrainedWriter, Prompt, open_writer, reduced
from nocrek.vision.photo import Photo
from nocrek.vision.spec import anchored


def with_writer(model: Model, checkpoint: str, device: torch.device) -> Model:
    """Return the model with a writer from the Hub or a folder. It is loaded now, so that a failure comes early."""
    if checkpoint == "starter":
        return model
    if model.settings.network.family != "nocrek":
        raise NocrekError("a pretrained writer needs a NOC-REK model to find the names, and this is an UpDown model")
    open_writer(checkpoint := anchored(checkpoint), device)
    return replace(model, writer=checkpoint, id=digest(model.id + (weights_digest(checkpoint) or checkpoint))[:16])


class PretrainedFamily(NocRekFamily):
    title = "pretrained"

    def plan(self, batch: Batch) -> list[Plan]:
        """Plan as NOC-REK does, but force no built-in word: the writer knows those better than retrieval."""
        plans = super().plan(batch)
        required = len(batch.constraints.entries)
        for plan in plans:
            for place, slot in enumerate(plan.slots[required:], required):
                if slot.must_say and slot.entry and not slot.detection:
                    plan.slots[place] = replace(slot, must_say=None)
                    plan.forced.remove(slot.wording.singular)
        return plans

    def write(self, batch: Batch, plans: Sequence[Plan]) -> list[Draft | NocrekError]:
        writer, constraints = open_writer(batch.model.writer, batch.regions.device), batch.constraints
        drafts, begun = dict[int, Draft | NocrekError](), dict[int, _Begun]()
        for place, (photo, plan) in enumerate(zip(batch.photos, plans, strict=True)):
            try:
                begun[place] = _begin(photo, plan, constraints)
            except NocrekError as error:
                drafts[place] = error
            photo.release()
        prompts = [start.prompt for start in begun.values()]
        written = writer.continuations(prompts, constraints.forbidden, constraints.alternatives or 1)
        for place, continuations in zip(begun, written, strict=True):
            drafts[place] = _draft(writer, begun[place], continuations, constraints)
        return [drafts[place] for place in range(len(plans))]


def _noun(slot: Slot, constraints: Constraints) -> str:
    """Choose the common noun that the writer reads in a slot's place."""
    if slot.entry is None:
        return slot.segment.entries[slot.row].name
    role = constraints.vocabulary.role(constraints.vocabulary.row_of(slot.entry))
    if role.kind or not (role.is_name or is_made_up(slot.entry.name)):
        return role.kind or slot.entry.name
    return genus_of(slot.entry.definition, constraints.vocabulary.spelt) or "thing"


def _subject(slots: dict[int, Slot]) -> Draft:
    """Spell the slots as a list, each with the article that its grammar asks for."""
    spelt, phrases = [], []
    for slot in slots.values():
        plural, usage = slot.must_say == (1, 1), slot.wording.usage
        spelt.append(name := slot.wording.plural if plural else slot.wording.singular)
        phrases.append(name if plural or (usage and usage.grammar != "count") else f"{article_for(name)} {name}")
    text, spans, end = listed(phrases), {}, 0
    for place, name, phrase in zip(slots, spelt, phrases, strict=True):
        end = text.index(phrase, end and end + len(", ")) + len(phrase)
        spans[place] = end - len(name), end
    return Draft(text, spans)


class _Begun(NamedTuple):
    prompt: Prompt
    subject: Draft
    """The names that take the place of the prompt's opening."""
    words: list[str]
    """The required words that the subject lacks."""


def _begin(photo: Photo, plan: Plan, constraints: Constraints) -> _Begun:
    if photo.load is None:
        raise NocrekError("a pretrained writer needs a photo's pixels, and prepared features have none")
    forced = {place: slot for place, slot in enumerate(plan.slots) if slot.must_say}
    kinds = {place: slot for place, slot in forced.items() if place >= len(constraints.entries)}
    slots = {place: slot for place, slot in forced.items() if slot.detection or place in kinds}
    nouns = [_noun(slot, constraints) for slot in slots.values()]
    plural = any(slot.must_say == (1, 1) for slot in slots.values())
    opening = counted(nouns * 2 if plural and len(nouns) == 1 else nouns) if nouns else "a"
    subject = _subject(slots) if slots else Draft("", {})
    words = [word for word in constraints.required if not holds(split_words(subject.text), [split_words(word)])]
    request = f"Use the words: {', '.join(words)}." if words else ""
    return _Begun(Prompt(reduced(photo.crop()), opening, request, bool(slots)), subject, words)


def _draft(writer: PretrainedWriter, begun: _Begun, written: Sequence[Continuation], constraints: Constraints) -> Draft:
    (_, opening, _, has_subject), subject, words = begun
    banned = constraints.forbidden

    def is_bad(said: Phrase) -> bool:
        return holds(said, banned) or any(word in (*ABOUT_PRINT, "something") or is_made_up(word) for word in said)

    def finish(written: Continuation) -> str:
        """Keep what is whole and allowed of the writer's sentence, and add the required words that it lacks."""
        text, is_whole = without_names(written.text if has_subject else opening + written.text)
        text = opening + text if has_subject else text
        part = whole_part(text, lambda said: is_bad(said[len(split_words(opening)) :]), written.finished and is_whole)
        # With no subject, the opening is an article, which may have become "an".
        start, sentence = (len(opening), part or opening) if has_subject else (0, part or "a picture")
        for word in words:
            if not holds(split_words(sentence[start:]), [split_words(word)]):
                said = [other for other in words if other in sentence]
                ways = [way for way in insertions(sentence, word, start) if all(other in way for other in said)]
                sentence = ways[writer.most_fluent(ways)]
        return subject.text + sentence[start:]

    different: dict[str, Alternative] = {}
    for continuation in written:
        different.setdefault(text := finish(continuation), Alternative(text, round(continuation.score, 3)))
    return Draft(next(iter(different)), subject.spans, tuple(different.values())[: constraints.alternatives])
