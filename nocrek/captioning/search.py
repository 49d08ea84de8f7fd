"""The constrained search that both model families share."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from nocrek.captioning.caption import Alternative
from nocrek.captioning.constraints import Constraints
from nocrek.captioning.plan import Draft, Plan
from nocrek.decoding.beam import Step, beam_search
from nocrek.decoding.lexicon import Sentence
from nocrek.decoding.names import with_grammar
from nocrek.decoding.phrases import PhraseTokens
from nocrek.decoding.places import without_doubted_place
from nocrek.decoding.rules import Tokens, banned_runs, spellings, with_rules
from nocrek.errors import NocrekError
from nocrek.language.grammar import Wording
from nocrek.language.words import Phrase, split_words
from nocrek.models.bundle import Model


class Brief(NamedTuple):
    """A plan in the model's tokens."""

    entries: tuple[Wording, ...]
    """Those that have tokens, in the order of their slots."""
    wanted: tuple[tuple[int, int], ...]
    """The constraints. Either token of a pair meets it."""
    avoided: frozenset[Phrase] = frozenset()
    """Words that would say a named thing a second time."""
    classes: int = 0
    """How many of the entries come before the plan's slots."""

    @classmethod
    def of(cls, plan: Plan, words: int, required: Sequence[int], classes: Sequence[Wording] = ()) -> "Brief":
        """Number a plan's slots after the model's `words` and its `classes`. The `required` tokens must be said too."""
        wanted = [(token, token) for token in required]
        for place, slot in enumerate(plan.slots, len(classes)):
            if slot.must_say:
                wanted.append((words + 2 * place + slot.must_say[0], words + 2 * place + slot.must_say[1]))
        entries = (*classes, *(slot.wording for slot in plan.slots))
        return cls(entries, tuple(wanted), frozenset(plan.avoided), len(classes))


def in_groups(sizes: Sequence[object], search_group: Callable[[list[int]], list[Draft]]) -> list[Draft]:
    """Search photos with equally many constraints together, since each constraint doubles the search."""
    found: dict[int, Draft] = {}
    for size in set(sizes):
        group = [photo for photo, other in enumerate(sizes) if other == size]
        found |= zip(group, search_group(group), strict=True)
    return [found[photo] for photo in range(len(sizes))]


def search(
    model: Model,
    step: Step,
    briefs: Sequence[Brief],
    constraints: Constraints,
    device: torch.device,
    support: Tensor | None = None,
) -> list[Draft]:
    """Find each photo's best caption. All briefs have equally many constraints; required phrases are added here.

    `support` (photos, words) has the log-probabilities of the model's grounding.
    """
    lexicon, config, words = model.lexicon, model.settings.decoding, len(model.lexicon.words)
    slots, phrases = max(len(brief.entries) for brief in briefs), list(map(split_words, constraints.phrases))
    openers = {(lexicon.ids[phrase[0]],) for phrase in phrases if phrase[0] in lexicon.ids}

    @cache
    def runs(brief: Brief) -> set[Tokens]:
        # A constraint that names one form rules the other out, or saying that would leave it unmet.
        others = {(words + ((one - words) ^ 1),) for one, other in brief.wanted if one == other >= words}
        forms = [form for entry in brief.entries for form in entry.forms]
        banned = banned_runs(lexicon, forms, constraints.forbidden)
        # Neither words nor other entries may spell what is avoided. A name or a constraint itself may hold it.
        exempt = {(token - words) // 2 for token, _ in brief.wanted}
        plain = [() if n // 2 in exempt or brief.entries[n // 2].usage else form for n, form in enumerate(forms)]
        avoided = {run for phrase in brief.avoided | constraints.avoided for run in spellings(phrase, lexicon, plain)}
        # A required word of the lexicon, or a required phrase's first word, must stay possible.
        needed = {(token,) for token, _ in brief.wanted if token < words} | openers
        return (banned | others | avoided) - needed

    step = with_grammar(step, lexicon, [[entry.usage for entry in brief.entries] for brief in briefs], device)
    step = with_rules(step, lexicon, list(map(runs, briefs)), device, config.guards)
    tokens = PhraseTokens(phrases, lexicon, words + 2 * slots)
    pairs = [[*brief.wanted, *((token, token) for token in tokens.all)] for brief in briefs]
    wanted = torch.tensor(pairs, dtype=torch.long, device=device).view(len(briefs), len(pairs[0]), 2)
    keep = max(1, 3 * constraints.alternatives)  # A word and an entry may spell the same caption.
    captions, scores = beam_search(tokens.extend(step, device), wanted, config, list(map(len, phrases)), keep)
    if not scores[::keep].isfinite().all():
        forbidden = " and avoid the forbidden ones" if constraints.forbidden else ""
        raise NocrekError(f"no caption of up to {config.max_words} words can hold the required words{forbidden}")

    doubted = None if support is None else (support.exp() < config.least_place_support).cpu()

    def render(caption: list[int], photo: int) -> Sentence:
        brief = briefs[photo]
        if doubted is not None:
            caption = without_doubted_place(caption, doubted[photo], {token for token, _ in brief.wanted}, lexicon)
        entries = [*brief.entries, *[Wording("", "", None)] * (slots - len(brief.entries))]
        texts = [text for entry in entries for text in (entry.singular, entry.plural)] + constraints.phrases
        grammars = [entry.usage.grammar if entry.usage else "count" for entry in entries for _ in range(2)]
        return lexicon.sentence(tokens.merged(caption), texts, grammars + ["count"] * len(phrases))

    found = []
    for photo, brief in enumerate(briefs):
        kept = slice(photo * keep, (photo + 1) * keep)
        ranked = zip(captions[kept], scores[kept].tolist(), strict=True)
        sentences = [(render(caption, photo), score) for caption, score in ranked if score > -torch.inf]
        different: dict[str, Alternative] = {}
        for sentence, score in sentences:
            different.setdefault(sentence.text, Alternative(sentence.text, round(score, 3)))
        best, planned = sentences[0][0], range(brief.classes, len(brief.entries))
        spans = {token // 2 - brief.classes: span for token, span in best.spans.items() if token // 2 in planned}
        found.append(Draft(best.text, spans, tuple(different.values())[: constraints.alternatives]))
    return found
