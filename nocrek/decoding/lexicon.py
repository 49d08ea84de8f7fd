"""The fixed words of a model, and captions as tokens.

The output vocabulary is whole words, not word pieces: a word then has one spelling, so forbidding it is exact.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nocrek.language.word_lists import ARTICLES
from nocrek.language.words import Phrase, article_for, find_phrases

END, UNKNOWN = 0, 1
"""END also starts a caption."""
SPECIAL_WORDS = ("<end>", "<unknown>")
_UNSEEN_SHARE = 0.001
_EVERYDAY_SHARE = 0.3


class Sentence(NamedTuple):
    text: str
    spans: dict[int, tuple[int, int]]
    """The start and end in `text` of each entry token that was said, by its number among the entry tokens."""


@dataclass(frozen=True)
class Lexicon:
    words: tuple[str, ...]
    familiar: dict[str, int]
    """The words and short phrases that the model knows, with the number of training photos that they describe."""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words)}

    @cached_property
    def everyday_tokens(self) -> list[int]:
        """Words such as "a" and "on", which describe a large share of all photos and may well come twice."""
        enough = _EVERYDAY_SHARE * max(self.familiar.values(), default=1)
        return [token for word, token in self.ids.items() if self.familiar.get(word, 0) >= enough]

    def tokens_of(self, words: Iterable[str]) -> list[int]:
        """List the tokens of those of the words that the model has."""
        return [self.ids[word] for word in words if word in self.ids]

    def knows(self, phrase: Phrase) -> bool:
        return " ".join(phrase) in self.familiar

    def roots(self, forms: tuple[Phrase, Phrase]) -> list[tuple[int, int, float]]:
        """Return (first word, last word, log P(the rest | the first word)) for an entry's singular and plural."""
        roots = []
        for form in forms:
            first, last = (self.ids.get(word, UNKNOWN) for word in (form[0], form[-1]))
            if len(form) > 1 and first == last:  # Equal ends mark a name of one word, which "yo-yo" is not.
                last = UNKNOWN
            share = self.familiar.get(" ".join(form), 1) / self.familiar.get(form[0], 1)
            roots.append((first, last, math.log(share if first != UNKNOWN else _UNSEEN_SHARE)))
        if forms[0] == forms[1]:  # As in `encode`, the singular stands for both.
            roots[1] = (*roots[1][:2], math.log(_UNSEEN_SHARE))
        return roots

    def encode(self, words: Phrase, entry_forms: Sequence[Phrase]) -> list[int]:
        """Turn words into tokens. A mention of an entry becomes its token; `entry_forms` is in token order."""
        # Reversed, so that the singular wins where both forms are spelt alike.
        entry_tokens = {form: len(self.words) + n for n, form in reversed(list(enumerate(entry_forms))) if form}
        tokens = [self.ids.get(word, UNKNOWN) for word in words]
        mentions = list(find_phrases(words, entry_tokens, max(map(len, entry_tokens), default=0)))
        for start, phrase in reversed(mentions):
            tokens[start : start + len(phrase)] = [entry_tokens[phrase]]
        return tokens

    def render(self, tokens: Sequence[int], entry_spellings: Sequence[str]) -> str:
        """Turn tokens into text. Names are spelt as they were typed, and "a" or "an" suits the word after it."""
        return self.sentence(tokens, entry_spellings).text

    def sentence(self, tokens: Sequence[int], entry_spellings: Sequence[str], grammars: Sequence[str] = ()) -> Sentence:
        """Like `render`, with the names' places. `grammars` has an item for each spelling, and defaults to "count"."""
        text, before, spans = "", "", {}
        for token in tokens:
            number = token - len(self.words)
            spelling = self.words[token] if number < 0 else entry_spellings[number]
            grammar = grammars[number] if grammars and number >= 0 else "count"
            if before in ARTICLES or (before, grammar) == ("the", "proper"):
                text = text.removesuffix(before) + (article_for(spelling) if grammar == "count" else "")
            text = (text.rstrip() + ("" if spelling == "'s" else " ") + spelling).lstrip()
            before = spelling if number < 0 else ""
            if number >= 0:
                spans[number] = len(text) - len(spelling), len(text)
        return Sentence(text, spans)
