"""The constrained search that both families share."""

from collections.abc import Callable, Sequence
from functools import cache

import torch

from nocrek.common.words import Phrase
from nocrek.decoding.beam import Step, beam_search
from nocrek.decoding.rules import Tokens, banned_runs, with_rules
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import Entry
from nocrek.models.bundle import Model


def in_groups(sizes: Sequence[object], search_group: Callable[[list[int]], list[str]]) -> list[str]:
    """Each constraint doubles the search, so photos with equally many are searched together."""
    texts: dict[int, str] = {}
    for size in set(sizes):
        group = [photo for photo, own in enumerate(sizes) if own == size]
        texts |= zip(group, search_group(group), strict=True)
    return [texts[photo] for photo in range(len(sizes))]


def search(
    model: Model,
    step: Step,
    entries: Sequence[Sequence[Entry]],
    constraints: Sequence[Sequence[tuple[int, int]]],
    forbidden: set[Phrase],
    device: torch.device,
) -> list[str]:
    """For each photo: the entries that have tokens, and equally many constraints of two alternative tokens."""
    lexicon, config = model.lexicon, model.settings.decoding

    @cache
    def runs(own: tuple[Entry, ...], wanted: tuple[tuple[int, int], ...]) -> set[Tokens]:
        # A constraint that names one form rules the other out, or saying that would leave it unmet.
        words = len(lexicon.words)
        others = {(words + ((one - words) ^ 1),) for one, other in wanted if one == other >= words}
        return banned_runs(lexicon, [form for entry in own for form in entry.forms], forbidden) | others

    banned = [runs(tuple(own), tuple(wanted)) for own, wanted in zip(entries, constraints, strict=True)]
    wanted = torch.tensor(constraints, dtype=torch.long, device=device).view(len(entries), len(constraints[0]), 2)
    found, scores = beam_search(with_rules(step, lexicon, banned, device, config.guards), wanted, config)
    if not scores.isfinite().all():
        raise NocrekError("no caption can hold the required words and avoid the forbidden ones")
    return [
        lexicon.render(tokens, [text for entry in own for text in (entry.name, entry.plural)])
        for tokens, own in zip(found, entries, strict=True)
    ]
