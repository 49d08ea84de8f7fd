"""Stage 2: self-critical sequence training (Rennie et al., 2017), with NOC-REK's reward for retrieved words."""

from collections.abc import Collection, Sequence
from statistics import fmean

import torch
from torch import Tensor, nn

from nocrek.data.shards import Example, Split
from nocrek.decoding.lexicon import END, SPECIAL_WORDS
from nocrek.decoding.rules import ends_badly
from nocrek.decoding.sampling import likeliest, sample
from nocrek.metrics.cider import CiderD
from nocrek.models.nocrek import CachedDecoder, Prefix
from nocrek.training.objective import Objective
from nocrek.training.packing import Generators, generators, pack, uniform
from nocrek.training.recipe import ScstConfig
from nocrek.words import Phrase, split_words


def _ended(text: str) -> Phrase:
    # Without the end token in the reward, stopping at "with a" costs nothing.
    return (*split_words(text), SPECIAL_WORDS[END])


def reward_scorer(split: Split) -> CiderD:
    return CiderD([_ended(text) for text in example.captions] for example in split.examples())


def policy_loss(log_probs: Tensor, rewards: Tensor) -> Tensor:
    """REINFORCE, for the samples' log-probabilities (photos, samples).

    If `rewards` has one more column, that is the greedy caption's and the baseline. Otherwise each sample's
    baseline is the mean of its photo's other samples.
    """
    count = log_probs.shape[1]
    own = rewards[:, :count]
    baseline = rewards[:, count:] if rewards.shape[1] > count else (own.sum(1, keepdim=True) - own) / (count - 1)
    return -((own - baseline) * log_probs).mean()


class SelfCritical(nn.Module):
    """Retrieves as stage 1 does, and samples and scores with the same entries."""

    def __init__(self, stage_one: Objective, scorer: CiderD, config: ScstConfig) -> None:
        super().__init__()
        self.network = stage_one.network
        self._scorer, self._config, self._model = scorer, config, stage_one.model
        self._index, self._first_step = stage_one.index, stage_one.first_step
        self._retrieval_weight = stage_one.config.retrieval_weight

    def train(self, mode: bool = True) -> "SelfCritical":
        """Dropout stays off: the gradient must be that of the policy that drew the samples."""
        super().train(mode)
        self.network.eval()
        return self

    def forward(self, examples: Sequence[Example], seed: Sequence[int]) -> dict[str, Tensor]:
        config, rngs = self._config, generators(examples, seed)
        retrieval, prefix, rows, targets = self._first_step(examples, rngs)
        drawn, device = self._draw(prefix, rngs), prefix.regions.device
        terms = [self._terms(*photo) for photo in zip(examples, drawn, rows, targets, strict=True)]
        cider, words, invented, bad = torch.tensor(terms, device=device).unbind(1)  # Each (photos, samples).
        samples = [own[: config.samples] for own in drawn]
        rewards = cider + config.alpha * words - config.invention_penalty * invented
        policy = policy_loss(self.log_probs(prefix, samples), rewards)
        logged = {"reward_cider": cider, "reward_words": words, "invented": invented, "bad_endings": bad}
        return {
            "loss": policy + self._retrieval_weight * retrieval,
            "retrieval": retrieval,
            **{name: values[:, : config.samples].mean() for name, values in logged.items()},
            "length": torch.tensor(fmean(len(tokens) - (END in tokens) for own in samples for tokens in own)),
        }

    @torch.no_grad()
    def _draw(self, prefix: Prefix, rngs: Generators) -> list[list[list[int]]]:
        config, decoding, device = self._config, self._model.settings.decoding, prefix.regions.device
        step, greedy, steps = CachedDecoder(self.network, prefix), config.baseline == "greedy", decoding.max_words + 1
        if config.draw == "beam":
            return likeliest(step, (len(rngs), config.samples, steps), decoding.length_penalty, device)
        return sample(step, uniform(rngs, (config.samples + greedy, steps), device), config.temperature, greedy)

    def _terms(
        self, example: Example, samples: list[list[int]], rows: list[int], targets: Collection[int]
    ) -> list[list[float]]:
        """For each sample: CIDEr-D, the paper's C, the entries that it invents, and whether it ends badly."""
        index, lexicon = self._index, self._model.lexicon
        spellings = [text for row in rows for text in (index.entries[row].name, index.entries[row].plural)]
        texts = [lexicon.render([token for token in tokens if token != END], spellings) for tokens in samples]
        said = [_ended(text) if END in own else split_words(text) for text, own in zip(texts, samples, strict=True)]
        named = [set(index.names.mentioned([text])) for text in texts]
        rewarded = set(rows).intersection(targets) if self._config.only_targets else set(rows)
        return [
            self._scorer.scores(said, [_ended(text) for text in example.captions]),
            [len(own & rewarded) for own in named],
            [len(own.difference(targets)) for own in named],
            [END not in own or ends_badly(text) for text, own in zip(texts, samples, strict=True)],
        ]

    def log_probs(self, prefix: Prefix, samples: list[list[list[int]]]) -> Tensor:
        """(photos, samples), at the temperature that they were drawn with."""
        packed = pack(samples, self.network.config.positions, prefix.regions.device)
        logits = self.network(prefix, packed.inputs, packed.positions) / self._config.temperature
        each = logits.log_softmax(-1).gather(-1, packed.targets[..., None])[..., 0].masked_fill(~packed.real, 0)
        return each.new_zeros(len(samples), len(samples[0])).scatter_add(1, packed.captions, each)
