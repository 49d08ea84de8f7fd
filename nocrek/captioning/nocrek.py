"""Captioning with NOC-REK: plan each photo's prefix, search, and report which names were said."""

import torch
from torch import Tensor

from nocrek.captioning.caption import Caption, Mention, Retrieved
from nocrek.captioning.constraints import Constraints
from nocrek.captioning.planning import Plan, Planner
from nocrek.captioning.search import Brief, Found, in_groups, search
from nocrek.decoding.lexicon import UNKNOWN, Sentence
from nocrek.decoding.preferences import with_preferences
from nocrek.decoding.support import doubts, with_whole_endings
from nocrek.models.bundle import Model
from nocrek.models.cached import CachedDecoder
from nocrek.models.nocrek import CONFIDENT_SCORE, Prefix
from nocrek.vocabulary.naming import is_own

# A word that must be said enters with at least this score, so that the sentence is planned around it.
_CONSTRAINT_SCORE = 4.0


@torch.no_grad()
def generate(model: Model, regions: Tensor, constraints: Constraints) -> list[Caption]:
    """Caption regions (photos, regions, width), which are in fp32 on the model's device."""
    plans = Planner(model, regions, constraints).plans()
    found = in_groups(
        [len(plan.forced) for plan in plans],
        lambda group: _search(model, regions[group], [plans[photo] for photo in group], constraints),
    )
    return [
        Caption(
            caption=best.text,
            retrieved=_retrieved(plan),
            forced=tuple(plan.forced),
            knowledge_version=constraints.vocabulary.version,
            mentions=_mentions(plan, best),
            candidates=tuple(plan.candidates),
            alternatives=alternatives,
        )
        for plan, (best, alternatives) in zip(plans, found, strict=True)
    ]


def _retrieved(plan: Plan) -> tuple[Retrieved, ...]:
    slots = sorted(plan.slots, key=lambda slot: -round(slot.score, 3))
    return tuple(Retrieved(it.entry.name, round(it.score, 2)) for it in slots if it.entry and it.score > -torch.inf)


def _mentions(plan: Plan, sentence: Sentence) -> tuple[Mention, ...]:
    said = [(plan.slots[token // 2], span) for token, span in sentence.spans.items() if token // 2 < len(plan.slots)]
    return tuple(
        Mention(slot.entry.name, slot.entry.id, *span, round(slot.confidence, 3))
        for slot, span in said
        if slot.entry and is_own(slot.entry)
    )


def _prefix(regions: Tensor, plans: list[Plan], key_width: int) -> Prefix:
    shape = len(plans), max(1, *(len(plan.slots) for plan in plans))
    keys = regions.new_zeros(*shape, key_width)
    scores, new = regions.new_full(shape, -torch.inf), regions.new_zeros(shape, dtype=torch.bool)
    root_words, root_priors = regions.new_zeros(*shape, 2, 2, dtype=torch.long), regions.new_zeros(*shape, 2)
    for photo, plan in enumerate(plans):
        for place, slot in enumerate(plan.slots):
            root_words[photo, place] = slot.segment.root_words[slot.row]
            root_priors[photo, place] = slot.segment.root_priors[slot.row]
            keys[photo, place] = slot.segment.keys.token[slot.row]
            new[photo, place] = slot.segment.keys.new[slot.row]
            scores[photo, place] = max(slot.score, _CONSTRAINT_SCORE) if slot.must_say else slot.score
    return Prefix(regions, keys, scores, new, root_words, root_priors)


def _doubts(model: Model, support: Tensor, things: Tensor, prefix: Prefix, briefs: list[Brief]) -> Tensor:
    """Compute each token's penalties (2, photos, tokens). A taught entry has its last word's; a constraint none."""
    words, last = doubts(support, things, model.lexicon, model.settings.decoding), prefix.words(-1)
    tokens = torch.cat([words, words.gather(2, last.expand(2, -1, -1)) * (last != UNKNOWN)], 2)
    for own, brief in zip(tokens.unbind(1), briefs, strict=True):
        own[:, [token for pair in brief.wanted for token in pair]] = 0
    return tokens


def _search(model: Model, regions: Tensor, plans: list[Plan], constraints: Constraints) -> list[Found]:
    words, briefs = len(model.lexicon.words), []
    for plan in plans:
        wanted = [(token, token) for token in constraints.word_tokens]
        for place, slot in enumerate(plan.slots):
            if slot.must_say:
                wanted.append((words + 2 * place + slot.must_say[0], words + 2 * place + slot.must_say[1]))
        briefs.append(Brief(tuple(slot.wording for slot in plan.slots), tuple(wanted), frozenset(plan.avoided)))
    prefix = _prefix(regions, plans, model.network.config.key_width)
    confidence = (prefix.scores / CONFIDENT_SCORE).clamp(0, 1) * ~prefix.new
    decoder, lexicon, config = CachedDecoder(model.network, prefix), model.lexicon, model.settings.decoding
    if model.grounding is None:
        step = with_preferences(decoder, lexicon, confidence, config)
        return search(model, step, briefs, constraints, regions.device)
    support = model.grounding.support(regions, model.settings.extractor)
    things = model.grounding.things.to(regions.device)
    doubted = _doubts(model, support, things, prefix, briefs)
    step = with_preferences(decoder, lexicon, confidence, config, doubts=doubted)
    step = with_whole_endings(step, things, lexicon, config)
    return search(model, step, briefs, constraints, regions.device, support)
