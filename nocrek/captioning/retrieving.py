"""NOC-REK: retrieve, choose what to force, and search."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from nocrek.captioning.caption import Caption, Retrieved
from nocrek.captioning.constraints import Constraints
from nocrek.captioning.options import MAX_CONSTRAINTS
from nocrek.captioning.search import in_groups, search
from nocrek.decoding.preferences import with_preferences
from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model
from nocrek.models.cached import CachedDecoder
from nocrek.models.nocrek import CONFIDENT_SCORE, Prefix
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

# A word that must be said enters with at least this score, so that the sentence is planned around it.
_CONSTRAINT_SCORE = 4.0


@dataclass(frozen=True)
class _Slot:
    entry: Entry
    segment: Segment
    row: int
    score: float
    must_say: tuple[int, int] | None = None
    """The forms that meet this slot's constraint: 0 is the singular and 1 the plural."""
    stored: bool = True


@dataclass
class _Plan:
    slots: list[_Slot] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)


@torch.no_grad()
def generate(model: Model, regions: Tensor, constraints: Constraints) -> list[Caption]:
    """Captions for regions (photos, regions, width) in fp32 on the model's device."""
    plans = _plan(model, regions, constraints)
    texts = in_groups(
        [len(plan.forced) for plan in plans],
        lambda group: _search(model, regions[group], [plans[photo] for photo in group], constraints),
    )
    captions = []
    for photo, plan in enumerate(plans):
        slots = sorted((slot for slot in plan.slots if slot.stored), key=lambda slot: -round(slot.score, 3))
        retrieved = tuple(Retrieved(slot.segment.entries[slot.row].name, round(slot.score, 2)) for slot in slots)
        captions.append(Caption(texts[photo], retrieved, tuple(plan.forced), constraints.vocabulary.version))
    return captions


def _plan(model: Model, regions: Tensor, constraints: Constraints) -> list[_Plan]:
    features = model.network.region_features(regions)
    vocabulary, config = constraints.vocabulary, model.settings.retrieval

    def score(segment: Segment) -> Tensor:
        return scorer_for(model.settings.keys).score(model, regions, features, segment.keys)

    def slot(row: int, points: float, must_say: tuple[int, int] | None = None) -> _Slot:
        return _Slot(vocabulary.entry(row), *vocabulary.locate(row), points, must_say)

    plans = [_Plan(forced=list(constraints.required)) for _ in regions]
    for item in constraints.entries:
        for plan, points in zip(plans, score(item.segment)[:, 0].tolist(), strict=True):
            listed = item.stored and points > -torch.inf
            plan.slots.append(_Slot(item.spelt, item.segment, 0, points, (item.plural, item.plural), listed))
    if not vocabulary:
        return plans

    scores = constraints.restricted(vocabulary.columns(score))
    # One rule for all entries: the model weighs the words that it was taught by itself, and of the
    # others, which it would seldom dare, the best is forced if it scores above the threshold.
    decoding = model.settings.decoding
    most = min(decoding.most_forced, MAX_CONSTRAINTS - len(constraints.required)) if constraints.may_force else 0
    best_new = vocabulary.best(scores.masked_fill(~vocabulary.new, -torch.inf), max(1, most))
    for plan, new, ranked in zip(plans, best_new, vocabulary.best(scores, config.top_k), strict=True):
        for best in new[:most]:
            if best[1] > decoding.force_threshold:
                plan.slots.append(slot(*best, (0, 1)))
                plan.forced.append(plan.slots[-1].entry.name)
                ranked = [pair for pair in ranked if pair != best]
        plan.slots += [slot(*pair) for pair in ranked[: max(0, config.top_k - len(plan.slots))]]
    return plans


def _prefix(regions: Tensor, plans: list[_Plan], key_width: int) -> Prefix:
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


def _search(model: Model, regions: Tensor, plans: list[_Plan], constraints: Constraints) -> list[str]:
    words, token_pairs = len(model.lexicon.words), []
    for plan in plans:
        wanted = [(token, token) for token in constraints.word_tokens]
        for place, slot in enumerate(plan.slots):
            if slot.must_say:
                wanted.append((words + 2 * place + slot.must_say[0], words + 2 * place + slot.must_say[1]))
        token_pairs.append(wanted)
    prefix = _prefix(regions, plans, model.network.config.key_width)
    confidence = (prefix.scores / CONFIDENT_SCORE).clamp(0, 1) * ~prefix.new
    step = with_preferences(CachedDecoder(model.network, prefix), model.lexicon, confidence, model.settings.decoding)
    entries = [[slot.entry for slot in plan.slots] for plan in plans]
    return search(model, step, entries, token_pairs, constraints.forbidden, regions.device)
