import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nocrek.decoding.beam import DecodingConfig, beam_search
from nocrek.decoding.lexicon import SPECIAL_WORDS, Lexicon
from nocrek.decoding.names import with_grammar
from nocrek.decoding.phrases import PhraseTokens, is_phrase
from nocrek.decoding.rules import banned_runs, with_rules
from nocrek.language.grammar import Usage

LEXICON = Lexicon((*SPECIAL_WORDS, "a", "an", "the", "two", "orange", "bed", "of", "on", "that", "lying", "day"), {})
NAME, CPU, CONFIG = len(LEXICON.words), torch.device("cpu"), DecodingConfig(beam=2, max_words=7, length_penalty=1)


def bigrams(seed):
    table = (2 * torch.randn(NAME + 2, NAME + 2, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)
    return lambda history, parents: table[history[..., -1]].clone()


@given(st.integers(0, 10**6), st.sampled_from(["proper", "mass"]))
def test_no_caption_misuses_a_name(seed, grammar):
    step = with_grammar(bigrams(seed), LEXICON, [[Usage(grammar, has_plural=False, leads=True)]], CPU)
    step = with_rules(step, LEXICON, [banned_runs(LEXICON, [("éa",), ("éa",)], ())], CPU)
    [tokens], scores = beam_search(step, torch.tensor([[[NAME, NAME + 1]]]), CONFIG)
    assert scores.isfinite().all()
    text, spans = LEXICON.sentence(tokens, ["Éa", "Éa"], [grammar] * 2)
    [(start, end)] = spans.values()
    assert text[start:end] == "Éa"
    assert text[end:].split()[:1] in ([], ["on"], ["lying"])
    said_before = LEXICON.words[tokens[tokens.index(max(tokens)) - 1]] if start and tokens[0] < NAME else "on"
    assert said_before not in ("two", "orange", "bed")
    assert not text.startswith(("a Éa", "an Éa", "the Éa") if grammar == "proper" else ("a Éa", "an Éa"))


@given(st.integers(0, 10**6), st.sampled_from(["on a sunny day", "moored on Zorblat", "orange bed"]))
def test_a_required_phrase_is_said_once_and_whole(seed, phrase):
    words = tuple(phrase.lower().split())
    own = PhraseTokens([words], LEXICON, NAME + 2)
    step = own.extend(with_rules(bigrams(seed), LEXICON, [set()], CPU), CPU)
    [tokens], scores = beam_search(step, torch.tensor([[[token] for token in own.all]]), CONFIG, [len(words)])
    assert scores.isfinite().all()
    start = tokens.index(own.all[0])
    assert [token for token in tokens if token in own.all] == tokens[start : start + len(words)] == list(own.all)
    assert phrase == "orange bed" or not start or tokens[start - 1] not in (2, 3, 4)  # No article.


@pytest.mark.parametrize(
    ("text", "expected"),
    [("on a sunny day", True), ("next to Oslo", True), ("The Black Pearl", False), ("bird of paradise", False)],
)
def test_a_phrase_is_told_from_a_noun(text, expected):
    assert is_phrase(text, LEXICON) == expected


def test_a_and_an_suit_every_word():
    tokens = [LEXICON.ids[word] for word in ("a", "orange", "on", "an", "bed")]
    assert LEXICON.render(tokens, []) == "an orange on a bed"
