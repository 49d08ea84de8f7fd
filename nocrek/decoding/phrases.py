"""Required phrases, such as "on a sunny day", which the model reads and weighs word by word."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nocrek.decoding.beam import Step
from nocrek.decoding.lexicon import UNKNOWN, Lexicon
from nocrek.decoding.names import after_names
from nocrek.language.grammar import takes_no_article
from nocrek.language.word_lists import DETERMINERS
from nocrek.language.words import Phrase, split_words

_LEAST_LOG_PROBABILITY = -12.0  # A phrase's words are said even if they are unknown or a rule is against them.


def is_phrase(text: str, lexicon: Lexicon) -> bool:
    """Whether the model can place these words by itself. If not, they are taken for one noun, as a title is."""
    words, typed = split_words(text), text.split()
    if len(words) < 2 or (typed[0][0].isupper() and typed[-1][0].isupper()):
        return False
    return takes_no_article(words) or all(word in lexicon.ids for word in words)


class PhraseTokens:
    """Gives each word of each phrase a token of its own, from `start` on. Each token is a constraint."""

    def __init__(self, phrases: Sequence[Phrase], lexicon: Lexicon, start: int) -> None:
        self._start, self._lexicon = start, lexicon
        self._words = [lexicon.ids.get(word, UNKNOWN) for phrase in phrases for word in phrase]
        self._opening = [place == 0 for phrase in phrases for place in range(len(phrase))]
        self._bare = [takes_no_article(phrase) for phrase in phrases for _ in phrase]
        self.all = range(start, start + len(self._words))
        self._first = [start + place for place, opens in enumerate(self._opening) if opens]

    def merged(self, tokens: Sequence[int]) -> list[int]:
        """Replace each phrase's tokens with one: `start` plus the phrase's number."""
        merged = {token: self._start + number for number, token in enumerate(self._first)}
        return [merged.get(token, token) for token in tokens if token < self._start or token in merged]

    def extend(self, step: Step, device: torch.device) -> Step:
        """Return a step that has the phrases' tokens too. A phrase is said once, and whole."""
        if not self._words:
            return step
        words, opening, bare = (torch.tensor(part, device=device) for part in (self._words, self._opening, self._bare))
        as_word = torch.cat([torch.arange(self._start, device=device), words])
        tokens = self._start + torch.arange(len(words), device=device)
        determiners = torch.tensor(self._lexicon.tokens_of(DETERMINERS), dtype=torch.long, device=device)
        not_after_name = torch.ones(self._start, dtype=torch.bool, device=device)
        not_after_name[after_names(self._lexicon)] = False

        def extended(history: Tensor, parents: Tensor) -> Tensor:
            read = as_word[history]
            log_probs = step(read, parents)[..., : self._start]
            next_words = log_probs[..., words].masked_fill(words == UNKNOWN, _LEAST_LOG_PROBABILITY)
            due = (history[..., -1:] + 1 == tokens) & ~opening
            inside = due.any(-1, keepdim=True)
            said = (history[..., None] == tokens).any(-2)
            misplaced = bare & torch.isin(read[..., -1:], determiners)
            opened = next_words.masked_fill(~opening | inside | said | misplaced, -torch.inf)
            next_words = torch.where(due, next_words.clamp(min=_LEAST_LOG_PROBABILITY), opened)
            # The model takes an unknown word for an adjective: "in Oslo water".
            barred = inside | ((read[..., -1:] == UNKNOWN) & not_after_name)
            return torch.cat([log_probs.masked_fill(barred, -torch.inf), next_words], -1)

        return extended
