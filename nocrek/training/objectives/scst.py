"""Stage 2: self-critical sequence training (Rennie et al., 2017), with NOC-REK's reward for retrieved words."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from nocrek.data.example import Example
from nocrek.decoding.lexicon import END, SPECIAL_WORDS
from nocrek.decoding.sampling import likeliest, sample
from nocrek.evaluation.cider import CiderD
from nocrek.language.grammar import ends_badly
from nocrek.language.words import Phrase, split_words
from nocrek.models.cached import CachedDecoder
from nocrek.models.nocrek import Prefix
from nocrek.training.objectives.nocrek import Objective, Rows
from nocrek.training.objectives.packing import Generators, generators, pack, uniform

if TYPE_CHECKING:  # The step runs with torch and SciPy alone.
    from nocrek.data.shards import Split
    from nocrek.training.recipe import ScstConfig

_COSINE_WEIGHT = 20.0  # SigLIP's cosines differ little, so this brings them to the scale of CIDEr-D.


def _ended(text: str) -> Phrase:
    # Without the end token in the reward, stopping at "with a" costs nothing.
    return (*split_words(text), SPECIAL_WORDS[END])


def reward_scorer(*splits: "Split") -> CiderD:
    return CiderD([_ended(text) for text in example.captions] for split in splits for example in split.examples())


def policy_loss(log_probs: Tensor, rewards: Tensor) -> Tensor:
    """REINFORCE, for the samples' log-probabilities (photos, samples).

    If `rewards` has one more column, that is the greedy caption's and the baseline. Otherwise each sample's
    baseline is the mean of its photo's other samples.
    """
    count = log_probs.shape[1]
    sampled = rewards[:, :count]
    greedy = rewards[:, count:]
    baseline = greedy if greedy.numel() else (sampled.sum(1, keepdim=True) - sampled) / (count - 1)
    return -((sampled - baseline) * log_probs).mean()


class SelfCritical(nn.Module):
    """Stage 2's objective. It retrieves as stage 1 does, and samples and scores with the same entries.

    `scorer` is CIDEr-D, or the function that embeds texts in the space of the regions.
    """

    def __init__(
        self, stage_one: Objective, scorer: CiderD | Callable[[Sequence[str]], Tensor], config: "ScstConfig"
    ) -> None:
        super().__init__()
        self.network = stage_one.network
        self._scorer, self._config, self._model = scorer, config, stage_one.model
        self.segment, self.first_step = stage_one.segment, stage_one.first_step
        self._retrieval_weight = stage_one.config.retrieval_weight

    def train(self, mode: bool = True) -> "SelfCritical":
        """Dropout stays off: the gradient must be that of the policy that drew the samples."""
        super().train(mode)
        self.network.eval()
        return self

    def forward(self, examples: Sequence[Example], seed: Sequence[int]) -> dict[str, Tensor]:
        config, rngs = self._config, generators(examples, seed)
        match, prefix, rows, targets = self.first_step(examples, rngs)
        drawn, device = self._draw(prefix, rngs), prefix.regions.device
        fit, words, invented, bad = self.reward_terms(examples, drawn, rows, targets).to(device)
        samples = [per_photo[: config.samples] for per_photo in drawn]
        rewards = fit + config.alpha * words - config.invention_penalty * invented
        policy = policy_loss(self.log_probs(prefix, samples), rewards)
        retrieval = match().mean()
        logged = {f"reward_{config.reward}": fit, "reward_words": words, "invented": invented, "bad_endings": bad}
        return {
            "loss": policy + self._retrieval_weight * retrieval,
            "retrieval": retrieval,
            **{name: values[:, : config.samples].mean() for name, values in logged.items()},
            "length": torch.tensor(fmean(len(tokens) - (END in tokens) for group in samples for tokens in group)),
        }

    @torch.no_grad()
    def _draw(self, prefix: Prefix, rngs: Generators) -> list[list[list[int]]]:
        config, decoding, device = self._config, self._model.settings.decoding, prefix.regions.device
        step, greedy, steps = CachedDecoder(self.network, prefix), config.baseline == "greedy", decoding.max_words + 1
        if config.draw == "beam":
            return likeliest(step, (len(rngs), config.samples, steps), decoding.length_penalty, device)
        return sample(step, uniform(rngs, (config.samples + greedy, steps), device), config.temperature, greedy)

    def reward_terms(
        self, examples: Sequence[Example], drawn: list[list[list[int]]], rows: Rows, targets: Rows
    ) -> Tensor:
        """Measure each sampled caption, as (4, photos, samples).

        The four are its fit to the photo, the number of rewarded entries (the paper's C), the number of invented
        entries, and whether the caption ends badly.
        """
        segment, lexicon = self.segment, self._model.lexicon
        said: list[list[Phrase]] = []
        counts = []
        for samples, retrieved, right in zip(drawn, rows, targets, strict=True):
            spellings = [text for row in retrieved for text in (segment.entries[row].name, segment.entries[row].plural)]
            rewarded = set(retrieved).intersection(right) if self._config.only_targets else set(retrieved)
            said.append([])
            for tokens in samples:
                text = lexicon.render([token for token in tokens if token != END], spellings)
                said[-1].append(_ended(text) if END in tokens else split_words(text))
                named = set(segment.names.mentioned([text]))
                counts.append((len(named & rewarded), len(named - set(right)), END not in tokens or ends_badly(text)))
        fit = self._fit(examples, said)
        return torch.cat([fit[None], torch.tensor(counts).T.view(3, *fit.shape)])

    def _fit(self, examples: Sequence[Example], said: list[list[Phrase]]) -> Tensor:
        """Score the samples as (photos, samples): against the references, or by their cosine with the whole photo."""
        if isinstance(self._scorer, CiderD):
            references = [[_ended(text) for text in example.captions] for example in examples]
            return torch.from_numpy(self._scorer.scores(said, references)).float()
        texts = [" ".join(word for word in words if word != SPECIAL_WORDS[END]) for some in said for words in some]
        vectors = self._scorer(texts).float().unflatten(0, (len(said), -1))
        photos = torch.stack([example.regions[0, : vectors.shape[-1]] for example in examples]).float()
        return _COSINE_WEIGHT * (vectors @ photos[..., None])[..., 0]

    def log_probs(self, prefix: Prefix, samples: list[list[list[int]]]) -> Tensor:
        """Return the samples' log-probabilities (photos, samples), at the temperature that they were drawn with."""
        packed = pack(samples, self.network.config.positions, prefix.regions.device)
        logits = self.network(prefix, packed.inputs, packed.positions) / self._config.temperature
        each = logits.log_softmax(-1).gather(-1, packed.targets[..., None])[..., 0].masked_fill(~packed.real, 0)
        return each.new_zeros(len(samples), len(samples[0])).scatter_add(1, packed.captions, each)
