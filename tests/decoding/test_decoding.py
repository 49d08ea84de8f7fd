import math
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nocrek.decoding.beam import DecodingConfig, beam_search
from nocrek.decoding.lexicon import END, SPECIAL_WORDS, UNKNOWN, Lexicon
from nocrek.decoding.preferences import with_preferences
from nocrek.decoding.rules import banned_runs, with_rules
from nocrek.language.words import holds, split_words

LEXICON = Lexicon((*SPECIAL_WORDS, "a", "an", "hot", "dog", "red", "with", "'s"), {})
SPELLINGS = ["hot dog", "hot dogs", "Éclair Red", "Éclairs Red"]
FORMS = [split_words(text) for text in SPELLINGS]
HOT_DOG, HOT_DOGS, ECLAIR, ECLAIRS = range(len(LEXICON.words), len(LEXICON.words) + 4)


def ids(text):
    return [LEXICON.ids[word] for word in text.split()]


def language_model(seed, photos, size, spread=2):
    """Log-probabilities that depend on the photo, the position and the last two tokens."""
    generator = torch.Generator().manual_seed(seed)
    table = (spread * torch.randn(photos, 12, size, size, size, generator=generator)).log_softmax(-1)

    def step(history, parents):
        before = history[..., -2] if history.shape[-1] > 1 else history[..., -1]
        return table[torch.arange(photos)[:, None], history.shape[-1], before, history[..., -1]].clone()

    return table, step


def brute_force(table, constraints, config):
    found = []
    for length in range(config.max_words + 1):
        for words in product(range(1, table.shape[-1]), repeat=length):
            if all(set(tokens) & set(words) for tokens in constraints):
                path = (END, END, *words, END)
                total = sum(float(table[n + 1, *path[n : n + 3]]) for n in range(length + 1))
                found.append((total / (length + 1) ** config.length_penalty, list(words)))
    return sorted(found, reverse=True)


@given(st.integers(0, 10**6), st.integers(0, 3), st.sampled_from([0, 0.5, 1]), st.booleans(), st.integers(1, 3))
def test_beam_search_equals_brute_force(seed, count, length_penalty, two_forms, keep):
    table, step = language_model(seed, photos=2, size=5)
    order = torch.stack([1 + torch.randperm(4, generator=torch.Generator().manual_seed(seed + n)) for n in range(2)])
    constraints = order[:, :count, None].repeat(1, 1, 2)
    if two_forms and count:
        constraints[:, 0, 1] = order[:, 3]
    # There are only 4^4 captions of four words, so this beam loses none.
    config = DecodingConfig(beam=256, max_words=4, length_penalty=length_penalty)
    captions, scores = beam_search(step, constraints, config, keep=keep)
    best = [it for photo in range(2) for it in brute_force(table[photo], constraints[photo].tolist(), config)[:keep]]
    assert captions == [words for _, words in best]
    assert scores.tolist() == pytest.approx([score for score, _ in best], abs=1e-4)


def test_an_unfinished_caption_never_wins():
    def never_ends(history, parents):
        return torch.tensor([-math.inf, 0.0, -1.0]).expand(*history.shape[:2], 3).clone()

    _, scores = beam_search(never_ends, torch.zeros(1, 0, 2, dtype=torch.long), DecodingConfig())
    assert scores.tolist() == [-math.inf]


@given(
    st.integers(0, 10**6),
    st.sets(
        st.sampled_from(["dog", "red hot", "dog red", "an éclair", "red dog", "dogs", "hot", "red with"]), max_size=3
    ),
    st.integers(1, 4),
)
def test_no_caption_breaks_a_rule(seed, forbidden, beam):
    phrases = {split_words(text) for text in forbidden}
    _, step = language_model(seed, photos=4, size=ECLAIRS + 1)
    ruled = with_rules(step, LEXICON, [banned_runs(LEXICON, FORMS, phrases)] * 4, torch.device("cpu"))
    config = DecodingConfig(beam=beam, max_words=9, length_penalty=2)
    captions, scores = beam_search(ruled, torch.tensor([[[ECLAIR, ECLAIRS]]] * 4), config)
    assert scores.isfinite().all()
    for tokens in captions:
        words = split_words(LEXICON.render(tokens, SPELLINGS))
        assert not holds(words, phrases)
        assert tokens.count(ECLAIR) + tokens.count(ECLAIRS) == 1
        assert tokens.count(HOT_DOG) + tokens.count(HOT_DOGS) <= 1
        assert not holds(tokens, {tuple(ids("hot dog")), (*ids("a"), HOT_DOGS), (UNKNOWN,)})
        assert tokens[-1] not in ids("a an with")
        triples = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
        assert len(set(triples)) == len(triples)


def test_preferences_favour_confident_entries_and_fresh_words():
    lexicon = Lexicon(LEXICON.words, {"a": 100, "red": 5, "dog": 5})
    config = DecodingConfig(entry_bonus=1, repeat_penalty=2)
    step = with_preferences(lambda *_: torch.zeros(1, 1, ECLAIRS + 1), lexicon, torch.tensor([[0.5, 0.0]]), config)
    log_probs = step(torch.tensor([[[END, *ids("a red")]]]), None)[0, 0]
    relative = log_probs - log_probs[ids("dog")[0]]
    assert relative[[END, *ids("a red"), HOT_DOGS, ECLAIR]].tolist() == pytest.approx([0, 0, -2, 0.5, 0], abs=1e-6)
    assert float(log_probs.exp().sum()) == pytest.approx(1)


def test_a_forbidden_word_is_not_spelt_from_parts():
    assert tuple(ids("hot dog")) in banned_runs(LEXICON, [], {("hotdog",)})
    assert (*ids("hot"), len(LEXICON.words)) in banned_runs(LEXICON, [("dog",), ("dogs",)], {("hotdog",)})


def test_mentions_become_entry_tokens_and_the_longest_wins():
    forms = [("dog",), ("dogs",), ("hot", "dog"), ("hot", "dogs")]
    first = len(LEXICON.words)
    tokens = LEXICON.encode(split_words("A hot dog, with red dogs' owner"), forms)
    assert tokens == [*ids("a"), first + 2, *ids("with red"), first + 1, UNKNOWN]


@pytest.mark.parametrize(
    ("name", "article"),
    [("umbrella", "an"), ("unicycle", "a"), ("WH-1000XM5", "a"), ("F-150", "an"), ("Éclair", "an"), ("8-ball", "an")],
)
def test_names_are_spelt_as_typed_after_the_right_article(name, article):
    for written in ("a", "an"):
        assert LEXICON.render([*ids(written), HOT_DOG, *ids("'s dog")], [name]) == f"{article} {name}'s dog"
