"""The cross-entropy stage: the Hungarian loss plus the caption loss. It knows nothing of distribution."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from nocrek.data.shards import Example
from nocrek.decoding.lexicon import END
from nocrek.index import Index
from nocrek.knowledge.keys import Snapshot
from nocrek.models.bundle import Model
from nocrek.models.matching import hungarian_loss, pad_targets
from nocrek.models.nocrek import Prefix
from nocrek.models.retrieval import region_logits, score_entries
from nocrek.training.recipe import LossConfig
from nocrek.words import split_words

_PADDING = -1

Generators = Sequence[np.random.Generator]


class Objective(nn.Module):
    """Losses are means over photos, and each photo draws from its own generator.

    So a batch gives the same gradient however it is divided among workers and micro-batches.
    """

    def __init__(
        self, model: Model, knowledge: Snapshot, example_photos: Tensor, config: LossConfig, device: torch.device
    ) -> None:
        super().__init__()
        self.network = model.network
        self._model, self._config, self._device = model, config, device
        self._index = index = Index.build(knowledge, model, device)
        self._calibration = model.calibration.to(device)
        vectors = (knowledge.names, knowledge.definitions, example_photos)
        kinds = self._calibration.centred(*(tensor.to(device) for tensor in vectors))
        self._kinds = torch.where(kinds.any(-1, keepdim=True), kinds, index.keys.token)  # (3, entries, width)

    def forward(self, examples: Sequence[Example], seed: Sequence[int]) -> dict[str, Tensor]:
        rngs = [np.random.default_rng([*seed, zlib.crc32(example.id.encode())]) for example in examples]
        regions = torch.stack([example.regions for example in examples]).to(self._device, torch.float32)
        features = self.network.region_features(regions)
        retrieval = self._retrieval_loss(features, examples, rngs)
        prefix, rows = self._retrieve(regions, features.detach(), rngs)
        caption = self._caption_loss(prefix, rows, examples, rngs)
        return {"loss": caption + self._config.retrieval_weight * retrieval, "caption": caption, "retrieval": retrieval}

    def _retrieval_loss(self, features: Tensor, examples: Sequence[Example], rngs: Generators) -> Tensor:
        index, config = self._index, self._config
        targets = []
        for example, rng in zip(examples, rngs, strict=True):
            named = index.names.mentioned([*example.captions, *example.tags])
            targets.append(pad_targets(named, features.shape[1], len(index.entries), config.padding_ratio, rng))
        logits = region_logits(features, index.keys.text, self.network.no_object)
        return hungarian_loss(logits, targets, config.no_object_weight).mean()

    def _uniform(self, rngs: Generators, *shape: int) -> Tensor:
        return torch.from_numpy(np.stack([rng.random(shape, np.float32) for rng in rngs], 1)).to(self._device)

    @torch.no_grad()
    def _retrieve(self, regions: Tensor, features: Tensor, rngs: Generators) -> tuple[Prefix, list[list[int]]]:
        """The prefix, and the rows of its entries."""
        index, config, retrieval = self._index, self._config, self._model.settings.retrieval
        count = len(index.entries)
        kept, disguised = self._uniform(rngs, 2, count)
        keys = replace(index.keys, new=index.keys.new | (disguised < config.disguise_share))
        scores = score_entries(regions, features, self.network.no_object, keys, self._calibration, retrieval)
        # Each photo sees from none to all of the knowledge, or the model would lean on this very vocabulary.
        share = 1.5 * self._uniform(rngs, 1, 1)[0] - 0.1
        top, rows = scores.masked_fill(kept >= share, -torch.inf).topk(min(retrieval.top_k, count))

        # A new word's key may be of any kind and like no key seen here, so new entries get blurred keys.
        kind, other, blur = self._uniform(rngs, 3, rows.shape[1])
        blurred = self._kinds[(3 * kind).long(), rows] + blur[..., None] * keys.token[(count * other).long() % count]
        new = keys.new.gather(1, rows)
        tokens = torch.where(new[..., None], normalize(blurred, dim=-1), keys.token[rows])
        present = [own[finite].tolist() for own, finite in zip(rows.cpu(), top.isfinite().cpu(), strict=True)]
        return Prefix(regions, tokens, top, new, index.root_words[rows], index.root_priors[rows]), present

    def _pack(self, example: Example, rows: list[int], rng: np.random.Generator) -> Tensor:
        """(n, 3): the input, position and target of each token of the photo's captions."""
        forms = [form for row in rows for form in self._index.forms[row]]
        packed: list[tuple[int, int, int]] = []
        for choice in rng.permutation(len(example.captions))[: self._config.captions_per_photo]:
            tokens = self._model.lexicon.encode(split_words(example.captions[choice]), forms)
            packed += zip([END, *tokens], range(self.network.config.positions), [*tokens, END], strict=False)
        return torch.tensor(packed)

    def _caption_loss(
        self, prefix: Prefix, rows: list[list[int]], examples: Sequence[Example], rngs: Generators
    ) -> Tensor:
        packed = [self._pack(*photo) for photo in zip(examples, rows, rngs, strict=True)]
        padded = pad_sequence(packed, batch_first=True, padding_value=_PADDING).to(self._device)
        real = padded[..., 0] != _PADDING
        inputs, positions, targets = padded.clamp(min=0).unbind(-1)
        log_probs = self.network(prefix, inputs, positions).log_softmax(-1)
        right = log_probs.gather(-1, targets[..., None])[..., 0]
        # Empty slots and replaced words have no probability, and get none from smoothing.
        anything = log_probs.nan_to_num(neginf=0).mean(-1)
        losses = -torch.lerp(right, anything, self._config.label_smoothing)
        return ((losses * real).sum(1) / real.sum(1)).mean()
