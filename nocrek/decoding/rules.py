"""What a caption may not say: forbidden phrases, repeats, and endings such as "with a"."""

from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor

from nocrek.decoding.beam import Step
from nocrek.decoding.lexicon import END, UNKNOWN, Lexicon
from nocrek.language.word_lists import ARTICLES, NEVER_LAST
from nocrek.language.words import Phrase

_SHORTEST_HALF = 3
_ANY = -1

Tokens = tuple[int, ...]


def spellings(phrase: Phrase, lexicon: Lexicon, entry_forms: Sequence[Phrase]) -> Iterator[Tokens]:
    """Every run of tokens whose text holds the phrase. An entry at either end may stick out of it."""

    def rest(words: Phrase, first: bool) -> Iterator[Tokens]:
        if not words:
            yield ()
            return
        # Rendering may turn one article into the other.
        same = ARTICLES if words[0] in ARTICLES else words[:1]
        starts = [(lexicon.ids[word], 1) for word in same if word in lexicon.ids]
        for offset, form in enumerate(entry_forms):
            tails = [form[skip:] for skip in range(len(form) if first else min(1, len(form)))]
            starts += [(len(lexicon.words) + offset, len(t)) for t in tails if t[: len(words)] == words[: len(t)]]
        for token, used in starts:
            yield from ((token, *others) for others in rest(words[used:], False))

    return rest(phrase, True)


def _respaced(phrase: Phrase, lexicon: Lexicon) -> set[Phrase]:
    """The phrase, and the same letters spaced otherwise: "hotdog", "surf board"."""
    joined = "".join(phrase)
    halves = ((joined[:cut], joined[cut:]) for cut in range(_SHORTEST_HALF, len(joined) - _SHORTEST_HALF + 1))
    return {phrase, (joined,), *(pair for pair in halves if all(word in lexicon.ids for word in pair))}


def banned_runs(lexicon: Lexicon, entry_forms: Sequence[Phrase], forbidden: Collection[Phrase]) -> set[Tokens]:
    """List the runs of tokens that one photo's caption may not hold."""
    phrases = {other for phrase in forbidden for other in _respaced(phrase, lexicon)}
    runs = {run for phrase in phrases for run in spellings(phrase, lexicon, entry_forms)}
    # An entry in the prefix is said by its token; else forcing it gives "a dog and a dog".
    names = {other for form in entry_forms for other in _respaced(form, lexicon)}
    runs |= {run for name in names for run in spellings(name, lexicon, ())}
    articles = lexicon.tokens_of(ARTICLES)
    return runs | {(article, len(lexicon.words) + n) for article in articles for n in range(1, len(entry_forms), 2)}


def with_rules(
    step: Step, lexicon: Lexicon, runs: Sequence[Collection[Tokens]], device: torch.device, guards: bool = True
) -> Step:
    """Return the step with -inf for each token that would break a rule. `runs` has an item for each photo."""
    never_last = [END, *lexicon.tokens_of(NEVER_LAST if guards else ())]
    common = [(UNKNOWN,), *((token, END) for token in never_last)]
    longest = max(len(run) for banned in (*runs, common) for run in banned)
    most = max(map(len, runs))
    filled = [[*banned, *common, *[(UNKNOWN,)] * (most - len(banned))] for banned in runs]
    padded = [[(_ANY,) * (longest - len(run)) + run for run in banned] for banned in filled]
    table = torch.tensor(padded, device=device)[:, None]  # (photos, 1, runs, longest)
    words = len(lexicon.words)

    def ruled(history: Tensor, parents: Tensor) -> Tensor:
        recent = torch.nn.functional.pad(history, (longest, 0), value=END)[..., None, 1 - longest :]
        completes = ((table[..., :-1] == recent) | (table[..., :-1] == _ANY)).all(-1)
        bans = [torch.where(completes, table[..., -1], UNKNOWN)]
        # Each entry is said once, in one of its forms.
        said = history >= words
        bans += [torch.where(said, history, UNKNOWN), torch.where(said, words + ((history - words) ^ 1), UNKNOWN)]
        # No word twice in a row, no "white and white", and no three words twice.
        bans += [history[..., -1:]] if guards else []
        if guards and history.shape[-1] >= 2:
            bans.append(torch.where(history[..., -1:] == lexicon.ids.get("and", _ANY), history[..., -2:-1], UNKNOWN))
        if guards and history.shape[-1] >= 3:
            triples = history.unfold(-1, 3, 1)
            bans.append(torch.where((triples[..., :2] == history[..., None, -2:]).all(-1), triples[..., 2], UNKNOWN))
        return step(history, parents).scatter_(-1, torch.cat(bans, -1), -torch.inf)

    return ruled
