"""Where a name may stand in a sentence.

The model writes a name as it would write a common noun: "a dog". These rules make the name a whole noun phrase, with
no adjective before it and no noun after it, so that rendering can drop the article and leave "Luna".
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from nocrek.decoding.beam import Step
from nocrek.decoding.lexicon import END, Lexicon
from nocrek.language.grammar import Usage, can_follow_name
from nocrek.language.word_lists import ARTICLES, PREPOSITIONS

# In nats. Without it the model describes the thing in its own words first, and then adds the name as a second thing.
_LATE_PENALTY = 4.0


def _before(usage: Usage, lexicon: Lexicon) -> tuple[list[int], list[int]]:
    """List the tokens that may stand before the name's singular token, and before its plural token."""
    articles = lexicon.tokens_of((*ARTICLES, "the"))
    bare = [END, *lexicon.tokens_of(["and", *(word for word in PREPOSITIONS if word != "of")])]
    amount = lexicon.tokens_of(["of"])  # "a carton of", "a bunch of"
    if usage.grammar == "proper":
        return articles + bare, []
    if usage.grammar == "mass":
        return articles + bare + amount + lexicon.tokens_of(["some"]), amount
    return articles + amount or bare, list(range(len(lexicon.words))) if usage.has_plural else amount


def after_names(lexicon: Lexicon) -> list[int]:
    """List the tokens that may follow a name."""
    return [END, *(token for word, token in lexicon.ids.items() if can_follow_name(word))]


def with_grammar(step: Step, lexicon: Lexicon, usages: Sequence[Sequence[Usage | None]], device: torch.device) -> Step:
    """Return the step with -inf for each token that would misuse a name.

    `usages` has an item for each slot of each photo. None stands for an ordinary word, which has no rules here.
    """
    if not any(usage for slots in usages for usage in slots):
        return step
    words, photos, entry_tokens = len(lexicon.words), len(usages), 2 * max(map(len, usages))
    may_follow = torch.ones(photos, words + entry_tokens, entry_tokens, dtype=torch.bool, device=device)
    is_name, leads = torch.zeros(2, photos, words + entry_tokens, dtype=torch.bool, device=device)
    for photo, slots in enumerate(usages):
        for slot, usage in enumerate(slots):
            for token, allowed in enumerate(_before(usage, lexicon) if usage else (), 2 * slot):
                may_follow[photo, :, token] = False
                may_follow[photo, allowed, token] = True
                is_name[photo, words + token], leads[photo, words + token] = True, bool(usage and usage.leads)
    not_after_name = torch.ones(words + entry_tokens, dtype=torch.bool, device=device)
    not_after_name[after_names(lexicon)] = False
    rows = torch.arange(photos, device=device)[:, None]

    def ruled(history: Tensor, parents: Tensor) -> Tensor:
        log_probs, last = step(history, parents), history[..., -1]
        spoken = log_probs[..., : words + entry_tokens]
        spoken[..., words:].masked_fill_(~may_follow[rows, last], -torch.inf)
        spoken.masked_fill_(is_name[rows, last][..., None] & not_after_name, -torch.inf)
        if history.shape[-1] == 2:  # The word after the first article.
            late = leads.any(1)[:, None, None] & ~leads[rows, last][..., None] & ~leads[:, None]
            spoken -= _LATE_PENALTY * late
        return log_probs

    return ruled
