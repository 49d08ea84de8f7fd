"""Stage 2, against answers that are worked out in other ways."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from nocrek.decoding.lexicon import END
from nocrek.decoding.sampling import likeliest, sample
from nocrek.evaluation.cider import CiderD
from nocrek.language.words import split_words
from nocrek.models.cached import CachedDecoder
from nocrek.training.objectives.packing import generators
from nocrek.training.objectives.scst import policy_loss
from nocrek.vision.extractors import open_extractor

CPU = torch.device("cpu")
sentences = st.lists(st.sampled_from("abcde"), max_size=9).map(tuple)


@given(st.lists(st.tuples(sentences, st.lists(sentences.filter(bool), min_size=1, max_size=4)), min_size=2, max_size=6))
def test_the_reward_is_pycocoevalcaps_cider(photos):
    wanted = {n: [" ".join(words) for words in references] for n, (_, references) in enumerate(photos)}
    _, expected = Cider().compute_score(wanted, {n: [" ".join(said)] for n, (said, _) in enumerate(photos)})
    scorer = CiderD(references for _, references in photos)
    found = scorer.scores([[said] for said, _ in photos], [references for _, references in photos])
    assert found[:, 0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("greedy", [False, True])
def test_the_mean_gradient_is_that_of_the_expected_reward(greedy):
    logits, reward = torch.tensor([0.5, -1.0, 0.2], requires_grad=True), torch.tensor([0.3, 2.0, -1.0])
    chances = logits.softmax(0).detach()
    mean = torch.zeros(3)
    for drawn in map(list, product(range(3), repeat=3)):
        rewards = reward[drawn + [0] * greedy]
        loss = policy_loss(logits.log_softmax(0)[drawn][None], rewards[None])
        mean += chances[drawn].prod() * torch.autograd.grad(loss, logits)[0]
    torch.testing.assert_close(-mean, chances * (reward - chances @ reward))


def test_equal_rewards_teach_nothing():
    log_probs = torch.tensor([[-1.0, -2.0, -3.0]], requires_grad=True)
    policy_loss(log_probs, torch.full((1, 3), 0.5)).backward()
    assert not log_probs.grad.any()


def test_samples_follow_the_distribution_at_the_temperature():
    def step(history, parents):
        return torch.tensor([0.2, 0.0, 0.8]).log().expand(*history.shape[:2], 3)

    uniform = torch.rand(1, 4000, 3, generator=torch.Generator().manual_seed(0))
    *drawn, best = sample(step, uniform, temperature=0.5, greedy=True)[0]
    assert best == [2, 2, 2]
    assert drawn.count([END]) / len(drawn) == pytest.approx(0.04 / 0.68, abs=0.012)
    assert all(1 not in tokens and END not in tokens[:-1] for tokens in drawn)


def test_a_beam_holds_the_likeliest_whole_captions():
    chances = torch.tensor([[0.1, 0.6, 0.3], [0.7, 0.05, 0.25], [0.9, 0.06, 0.04]])  # By the last token.
    (found,) = likeliest(lambda history, parents: chances.log()[history[..., -1]], (1, 3, 6), 0, CPU)
    assert found == [[1, END], [2, END], [1, 2, END]]  # 0.42, 0.27 and 0.135; next is END alone, at 0.1.


def test_samples_are_scored_by_the_policy_that_drew_them(job):
    job = replace(job, recipe=replace(job.recipe, scst=replace(job.recipe.scst, temperature=0.7)))
    second, batch = job.stage_two(job.model), next(job.train.shards())[:2]
    objective, temperature = second.objective(CPU).train(), second.recipe.scst.temperature
    _, prefix, _, _ = objective.first_step(batch, generators(batch, (0, 0)))
    decoder, steps = CachedDecoder(objective.network, prefix), []

    def recorded(history, parents):
        steps.append(decoder(history, parents))
        return steps[-1]

    drawn = sample(recorded, torch.rand(2, 3, 6), temperature, greedy=False)
    expected = [
        [
            sum((steps[n][p, s] / temperature).log_softmax(0)[t].item() for n, t in enumerate(tokens))
            for s, tokens in enumerate(row)
        ]
        for p, row in enumerate(drawn)
    ]
    torch.testing.assert_close(objective.log_probs(prefix, drawn), torch.tensor(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("alpha", "teaches"), [(0, False), (1, True)])
def test_only_a_difference_in_reward_changes_the_output_layer(job, monkeypatch, alpha, teaches):
    job = replace(job, recipe=replace(job.recipe, scst=replace(job.recipe.scst, alpha=alpha)))
    objective = job.stage_two(job.model).objective(CPU).train()
    terms = torch.zeros(4, 2, job.recipe.scst.samples)
    terms[1, :, 0] = 1  # Each photo's first sample says a rewarded entry.
    monkeypatch.setattr(objective, "reward_terms", lambda *_: terms)
    objective(next(job.train.shards())[:2], (0, 0))["loss"].backward()
    assert bool(objective.network.head.weight.grad.any()) == teaches


def test_the_reward_counts_distinct_right_entries_and_the_end(job):
    objective, example = job.stage_two(job.model).objective(CPU), next(job.train.shards())[3]
    lexicon, names = job.model.lexicon, [entry.name for entry in objective.segment.entries]
    circle, square, first = names.index("circle"), names.index("square"), len(lexicon.words)
    whole = lexicon.encode(split_words(example.captions[0]), [("circle",)])
    samples = [[*whole, END], whole, [first, first + 1, first + 2, END], [first, lexicon.ids["a"], END]]
    cider, words, invented, bad = objective.reward_terms([example], [samples], [[circle, square]], [[circle]])[
        :, 0
    ].tolist()
    assert cider[0] > cider[1] > cider[2]
    assert (words, invented, bad) == ([1, 1, 1, 1], [0, 0, 1, 0], [False, True, False, True])


def test_the_encoders_reward_is_the_cosine_with_the_photo_and_reads_no_references(job):
    job = replace(job, recipe=replace(job.recipe, scst=replace(job.recipe.scst, reward="encoder")))
    objective, example = job.stage_two(job.model).objective(CPU), next(job.train.shards())[3]
    texts, encoder = ["a red", "a blue"], open_extractor(job.model.settings.extractor, CPU)
    samples = [[*job.model.lexicon.encode(split_words(text), []), END] for text in texts]
    fit = objective.reward_terms([replace(example, captions=[])], [samples], [[]], [[]])[0, 0]
    torch.testing.assert_close(fit, 20 * encoder.texts(texts).float() @ example.regions[0].float())
    assert fit[0] != fit[1]
    assert "reward_encoder" in objective([example], (0, 0))
