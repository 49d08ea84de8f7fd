"""From region features to captions: retrieve, choose what to force, and search."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from nocrek.decoding.beam import beam_search
from nocrek.decoding.preferences import with_preferences
from nocrek.decoding.rules import banned_runs, with_rules
from nocrek.errors import NocrekError
from nocrek.index import Index
from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.models.nocrek import CONFIDENT_SCORE, CachedDecoder, Prefix
from nocrek.request import MAX_CONSTRAINTS, Request

# A word that must be said enters with at least this score, so that the sentence is planned around it.
_CONSTRAINT_SCORE = 4.0


@dataclass(frozen=True)
class Retrieved:
    name: str
    score: float


@dataclass(frozen=True)
class Caption:
    caption: str
    retrieved: tuple[Retrieved, ...]
    """The entries that the model could choose from, best first."""
    forced: tuple[str, ...]
    """The required words, and the new word that scored high enough to be forced, if any."""
    knowledge_version: int

    def __str__(self) -> str:
        return self.caption


@dataclass(frozen=True)
class _Slot:
    entry: Entry
    index: Index
    row: int
    score: float
    must_say: tuple[int, int] | None = None
    """The forms that meet this slot's constraint: 0 is the singular and 1 the plural."""


@dataclass
class _Plan:
    slots: list[_Slot] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)


@torch.no_grad()
def generate(model: Model, index: Index, regions: Tensor, request: Request, force: bool) -> list[Caption]:
    """Captions for regions (photos, regions, width) in fp32 on the model's device."""
    plans = _plan(model, index, regions, request, force)
    texts: dict[int, str] = {}
    # Each constraint doubles the search, so photos with equally many are searched together.
    for count in {len(plan.forced) for plan in plans}:
        group = [photo for photo, plan in enumerate(plans) if len(plan.forced) == count]
        texts |= zip(group, _search(model, regions[group], [plans[photo] for photo in group], request), strict=True)
    captions = []
    for photo, plan in enumerate(plans):
        slots = sorted((slot for slot in plan.slots if slot.index is index), key=lambda slot: -slot.score)
        retrieved = tuple(Retrieved(index.entries[slot.row].name, round(slot.score, 2)) for slot in slots)
        captions.append(Caption(texts[photo], retrieved, tuple(plan.forced), index.version))
    return captions


def _plan(model: Model, index: Index, regions: Tensor, request: Request, force: bool) -> list[_Plan]:
    features = model.network.region_features(regions)
    scores = index.scores(regions, features)
    plans = [_Plan(forced=list(request.required)) for _ in regions]
    for item in request.entries:
        own = (scores if item.index is index else item.index.scores(regions, features))[:, item.row]
        for plan, score in zip(plans, own.tolist(), strict=True):
            plan.slots.append(_Slot(item.spelt, item.index, item.row, score, (item.plural, item.plural)))
    if not index.entries:
        return plans

    scores[:, request.excluded] = -torch.inf
    top_k = model.settings.retrieval.top_k
    # One rule for all entries: the model weighs the words that it was taught by itself, and of the
    # others, which it would seldom dare, the best is forced if it scores above the threshold.
    best_new = scores.masked_fill(~index.keys.new, -torch.inf).max(1)
    may_force = force and len(request.required) < MAX_CONSTRAINTS
    ranked = scores.topk(min(top_k, len(index.entries)))
    for photo, plan in enumerate(plans):
        forced_row, forced_score = int(best_new.indices[photo]), float(best_new.values[photo])
        if may_force and forced_score > model.settings.decoding.force_threshold:
            plan.slots.append(_Slot(index.entries[forced_row], index, forced_row, forced_score, (0, 1)))
            plan.forced.append(index.entries[forced_row].name)
        else:
            forced_row = -1
        for row, score in zip(ranked.indices[photo].tolist(), ranked.values[photo].tolist(), strict=True):
            if len(plan.slots) < top_k and row != forced_row and score > -torch.inf:
                plan.slots.append(_Slot(index.entries[row], index, row, score))
    return plans


def _prefix(regions: Tensor, plans: list[_Plan]) -> Prefix:
    shape = len(plans), max(1, *(len(plan.slots) for plan in plans))
    keys = regions.new_zeros(*shape, regions.shape[-1])
    scores, new = regions.new_full(shape, -torch.inf), regions.new_zeros(shape, dtype=torch.bool)
    root_words, root_priors = regions.new_zeros(*shape, 2, 2, dtype=torch.long), regions.new_zeros(*shape, 2)
    for photo, plan in enumerate(plans):
        for place, slot in enumerate(plan.slots):
            root_words[photo, place] = slot.index.root_words[slot.row]
            root_priors[photo, place] = slot.index.root_priors[slot.row]
            keys[photo, place] = slot.index.keys.token[slot.row]
            new[photo, place] = slot.index.keys.new[slot.row]
            scores[photo, place] = max(slot.score, _CONSTRAINT_SCORE) if slot.must_say else slot.score
    return Prefix(regions, keys, scores, new, root_words, root_priors)


def _search(model: Model, regions: Tensor, plans: list[_Plan], request: Request) -> list[str]:
    lexicon, config = model.lexicon, model.settings.decoding
    constraints, runs = [], []
    for plan in plans:
        constraints += [[token, token] for token in request.word_tokens]
        for place, slot in enumerate(plan.slots):
            if slot.must_say:
                constraints.append([len(lexicon.words) + 2 * place + form for form in slot.must_say])
        forms = [form for slot in plan.slots for form in slot.entry.forms]
        runs.append(banned_runs(lexicon, forms, request.forbidden))
    prefix = _prefix(regions, plans)
    confidence = (prefix.scores / CONFIDENT_SCORE).clamp(0, 1) * ~prefix.new
    step = with_preferences(CachedDecoder(model.network, prefix), lexicon, confidence, config)
    step = with_rules(step, lexicon, runs, regions.device)
    wanted = torch.tensor(constraints, dtype=torch.long, device=regions.device)
    found, scores = beam_search(step, wanted.view(len(plans), len(plans[0].forced), 2), config)
    if not scores.isfinite().all():
        raise NocrekError("no caption can hold the required words and avoid the forbidden ones")
    return [
        lexicon.render(tokens, [text for slot in plan.slots for text in (slot.entry.name, slot.entry.plural)])
        for tokens, plan in zip(found, plans, strict=True)
    ]
