"""Captioning with NOC-REK: the plan's slots become the prefix that the decoder reads."""

import math
from collections.abc import Sequence
from itertools import starmap

import torch
from torch import Tensor

from nocrek.captioning.constraints import Constraints
from nocrek.captioning.plan import Batch, Draft, Plan
from nocrek.captioning.planning.context import PlanContext
from nocrek.captioning.planning.names import NamePlanner
from nocrek.captioning.planning.retrieval import RetrievalPlanner
from nocrek.captioning.search import Brief, in_groups, search
from nocrek.decoding.preferences import with_preferences
from nocrek.decoding.support import support_costs, with_sentence_costs
from nocrek.errors import NocrekError
from nocrek.models.bundle import Model
from nocrek.models.cached import CachedDecoder
from nocrek.models.nocrek import CONFIDENT_SCORE, Prefix
from nocrek.vocabulary.alternatives import deficits
from nocrek.vocabulary.scorers import scorer_for

# A word that must be said enters with at least this score, so that the sentence is planned around it.
_CONSTRAINT_SCORE = 4.0
_SUPPORTED_SCORE = 5.0  # From this score on, an entry counts as supported.


class NocRekFamily:
    title = "NOC-REK"
    takes_tags = False

    def plan(self, batch: Batch) -> list[Plan]:
        context = PlanContext(batch.model, batch.regions, batch.constraints)
        plans = list(starmap(NamePlanner(context).plan, enumerate(batch.sightings)))
        if context.vocabulary:
            RetrievalPlanner(context).complete(plans)
        return plans

    def write(self, batch: Batch, plans: Sequence[Plan]) -> Sequence[Draft | NocrekError]:
        return in_groups(
            [len(plan.forced) for plan in plans],
            lambda group: _search(batch.model, batch.regions[group], [plans[n] for n in group], batch.constraints),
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


def _costs(model: Model, support: Tensor, things: Tensor, prefix: Prefix, briefs: list[Brief]) -> Tensor:
    """Compute each token's costs (2, photos, tokens). A taught entry has its last word's support; a constraint is free.

    Retrieval tells like things apart better than the decoder does, so an entry's score counts too.
    """
    last, config = prefix.words(-1), model.settings.decoding
    entries, doubts = support.gather(1, last), torch.zeros_like(prefix.scores)
    if scorer_for(model.settings.keys).recognises:
        floor = math.log(config.least_detail_support) + (prefix.scores - _SUPPORTED_SCORE).clamp(max=0)
        entries = entries.maximum(floor.repeat_interleave(2, 1))
        doubts = deficits(prefix.keys, prefix.scores)
    words = torch.cat([torch.arange(support.shape[1], device=last.device).expand_as(support), last], 1)
    costs = support_costs(torch.cat([support, entries], 1), words, things, model.lexicon, config)
    costs[0, :, support.shape[1] :] += doubts.repeat_interleave(2, 1)
    for photo, brief in zip(costs.unbind(1), briefs, strict=True):
        photo[:, [token for pair in brief.wanted for token in pair]] = 0
    return costs


def _search(model: Model, regions: Tensor, plans: list[Plan], constraints: Constraints) -> list[Draft]:
    briefs = [Brief.of(plan, len(model.lexicon.words), constraints.word_tokens) for plan in plans]
    prefix = _prefix(regions, plans, model.network.config.key_width)
    confidence = (prefix.scores / CONFIDENT_SCORE).clamp(0, 1) * ~prefix.new
    decoder, lexicon, config = CachedDecoder(model.network, prefix), model.lexicon, model.settings.decoding
    if model.grounding is None:
        step = with_preferences(decoder, lexicon, confidence, config)
        return search(model, step, briefs, constraints, regions.device)
    support = model.grounding.support(regions, model.settings.extractor)
    things = model.grounding.things.to(regions.device)
    doubts, costs = _costs(model, support, things, prefix, briefs)
    step = with_preferences(decoder, lexicon, confidence, config, doubts=doubts)
    step = with_sentence_costs(step, costs, things, lexicon, config)
    return search(model, step, briefs, constraints, regions.device, support)
