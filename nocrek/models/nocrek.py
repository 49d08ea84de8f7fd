"""NOC-REK: one transformer that first retrieves entries for a photo's regions, then writes the caption.

Tokens below `config.words` are words. Token `words + 2 * slot` is the singular of the entry in that
slot of the prefix, and the next one is its plural.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, linear, normalize

from nocrek.decoding.lexicon import UNKNOWN
from nocrek.models.transformer import Layer, LayerCache

# Cosines are multiplied by 100, so at an ordinary learning rate an unscaled residual would swamp SigLIP.
_RESIDUAL_SCALE = 0.004
CONFIDENT_SCORE = 6.0


@dataclass(frozen=True)
class NetworkConfig:
    words: int
    feature_width: int
    regions: int
    caption_regions: int
    """How many of the regions step 2 reads, starting with the whole photo."""
    width: int
    heads: int
    inner: int
    layers: int
    positions: int
    dropout: float = 0.0
    feature_dropout: float = 0.0


@dataclass(frozen=True)
class Prefix:
    """What step 2 knows of each photo.

    A new entry is seen only through its key, so any name will do. A taught one also builds on its words:
    it is about as likely as its first word would be, and reads on like its last.
    """

    regions: Tensor
    """(photos, regions, feature width)"""
    keys: Tensor
    """(photos, slots, feature width)"""
    scores: Tensor
    """(photos, slots); -inf marks an empty slot."""
    new: Tensor
    """(photos, slots): whether the entry is one that training did not teach."""
    root_words: Tensor
    """(photos, slots, 2, 2): the first and last word of the singular and of the plural."""
    root_priors: Tensor
    """(photos, slots, 2): the log-probability of the rest of the name after its first word."""

    def words(self, end: int) -> Tensor:
        """(photos, 2 * slots): each entry token's first (0) or last (-1) word."""
        taught = ~self.new & self.scores.isfinite()
        return torch.where(taught[..., None], self.root_words[..., end], UNKNOWN).flatten(1)


class NocRek(nn.Module):
    photo_mean: Tensor

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        width, features = config.width, config.feature_width
        self.register_buffer("photo_mean", torch.zeros(features))
        self.layers = nn.ModuleList(
            Layer(width, config.heads, config.inner, config.dropout) for _ in range(config.layers)
        )
        self.input_norm = nn.LayerNorm(width, eps=1e-12)
        self.word_table = nn.Embedding(config.words, width)
        self.position_table = nn.Embedding(config.positions, width)
        self.region_input = nn.Linear(features, width)
        self.key_input = nn.Linear(features, width)
        self.score_input = nn.Linear(3, width)
        self.region_places = nn.Parameter(0.02 * torch.randn(config.regions, width))
        self.forms = nn.Parameter(0.02 * torch.randn(2, width))
        self.residual = nn.Linear(width, features)
        self.no_object = nn.Parameter(torch.randn(features))
        self.head = nn.Linear(width, width)
        self.head_norm = nn.LayerNorm(width)
        self.word_bias = nn.Parameter(torch.zeros(config.words))
        self.entry_output = nn.Linear(width, 2 * (width + 1))
        for layer in (self.word_table, self.position_table, self.region_input, self.key_input, self.score_input):
            nn.init.normal_(layer.weight, std=0.02)
        for weights in (self.residual.weight, self.residual.bias, self.region_input.bias, self.key_input.bias):
            nn.init.zeros_(weights)
        nn.init.zeros_(self.score_input.bias)

    def _vector_input(self, layer: nn.Linear, vectors: Tensor) -> Tensor:
        # Three times unit length gives outputs of about the size of BERT's word embeddings.
        scaled = 3 * normalize(vectors.float(), dim=-1).to(layer.weight.dtype)
        return layer(dropout(scaled, self.config.feature_dropout, self.training))

    def _embed_regions(self, regions: Tensor) -> Tensor:
        return self._vector_input(self.region_input, regions - self.photo_mean) + self.region_places[: regions.shape[1]]

    def _encode(self, x: Tensor, visible: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        x = dropout(self.input_norm(x), self.config.dropout, self.training)
        keys_and_values = []
        for layer in self.layers:
            x, pair = layer(x, visible)
            keys_and_values.append(pair)
        return x, keys_and_values

    def region_features(self, regions: Tensor) -> Tensor:
        """Step 1: (photos, regions, feature width) unit vectors in fp32. Untrained, it is the identity."""
        hidden, _ = self._encode(self._embed_regions(regions), None)
        return normalize(regions.float() + _RESIDUAL_SCALE * self.residual(hidden).float(), dim=-1)

    def _embed_prefix(self, prefix: Prefix) -> tuple[Tensor, Tensor, Tensor]:
        """The prefix's inputs, which of them exist, and the inputs of entry tokens within a caption."""
        regions = self._embed_regions(prefix.regions[:, : self.config.caption_regions])
        keys = self._vector_input(self.key_input, prefix.keys)
        score, new = (prefix.scores / CONFIDENT_SCORE).clamp(-1, 1.5), prefix.new.float()
        last_words = self.word_table(prefix.words(-1))
        entries = (
            keys + last_words[:, ::2] + self.score_input(3 * torch.stack([score, new, score * new], -1).to(keys.dtype))
        )
        present = torch.cat([prefix.new.new_ones(regions.shape[:2]), prefix.scores.isfinite()], 1)
        entry_tokens = (keys[:, :, None] + self.forms).flatten(1, 2) + last_words  # (photos, 2 * slots, width)
        return torch.cat([regions, entries], 1), present, entry_tokens

    def _embed_tokens(self, tokens: Tensor, positions: Tensor, entry_tokens: Tensor) -> Tensor:
        words = self.word_table(tokens.clamp(max=self.config.words - 1))
        slots = (tokens - self.config.words).clamp(min=0)
        entries = entry_tokens.gather(1, slots[..., None].expand_as(words))
        return torch.where((tokens < self.config.words)[..., None], words, entries) + self.position_table(positions)

    def _entry_outputs(self, prefix_states: Tensor, prefix: Prefix) -> tuple[Tensor, Tensor]:
        """Output vectors (photos, 2 * slots, width) and biases (photos, 2 * slots) of the entry tokens."""
        outputs = self.entry_output(prefix_states[:, -prefix.keys.shape[1] :]).unflatten(-1, (2, -1)).flatten(1, 2)
        empty = ~prefix.scores.isfinite().repeat_interleave(2, 1)
        biases = outputs[..., -1] + prefix.root_priors.masked_fill(prefix.new[..., None], 0).flatten(1)
        return outputs[..., :-1] * self.config.width**-0.5, biases.masked_fill(empty, -torch.inf)

    def _logits(self, states: Tensor, prefix: Prefix, entry_outputs: tuple[Tensor, Tensor]) -> Tensor:
        states = self.head_norm(gelu(self.head(states)))
        vectors, biases = entry_outputs
        words = linear(states, self.word_table.weight, self.word_bias)
        first = prefix.words(0)
        inherited = words.gather(2, first[:, None].expand(-1, states.shape[1], -1))
        entries = inherited + states @ vectors.mT + biases[:, None]
        # An entry that is one taught word takes that word's place.
        replaced = torch.where(first == prefix.words(-1), first, UNKNOWN)
        blocked = torch.zeros_like(words[:, 0]).scatter_(1, replaced, -torch.inf)
        blocked[:, UNKNOWN] = 0
        return torch.cat([words + blocked[:, None], entries], -1).float()

    def forward(self, prefix: Prefix, tokens: Tensor, positions: Tensor) -> Tensor:
        """Step 2: next-token logits (photos, n, words + 2 * slots) for tokens and positions (photos, n).

        A photo's captions stand in one row and share its prefix. Each starts at position 0 and sees only itself.
        """
        inputs, present, entry_tokens = self._embed_prefix(prefix)
        length, n = inputs.shape[1], tokens.shape[1]
        visible = present.new_zeros(len(tokens), length + n, length + n)
        visible[:, :, :length] = present[:, None]
        caption = (positions == 0).cumsum(1)
        visible[:, length:, length:] = (caption[:, :, None] == caption[:, None]).tril()
        states, _ = self._encode(torch.cat([inputs, self._embed_tokens(tokens, positions, entry_tokens)], 1), visible)
        return self._logits(states[:, length:], prefix, self._entry_outputs(states[:, :length], prefix))


class CachedDecoder:
    """Step 2 one token at a time. The prefix is encoded once for all of a photo's hypotheses."""

    def __init__(self, network: NocRek, prefix: Prefix) -> None:
        self._network, self._prefix = network, prefix
        inputs, self._present, self._entry_tokens = network._embed_prefix(prefix)
        states, pairs = network._encode(inputs, self._present[:, None])
        self._entry_outputs = network._entry_outputs(states, prefix)
        self._caches = [LayerCache(pair, pair[:, :, :, :1, None][..., :0, :]) for pair in pairs]

    def __call__(self, history: Tensor, parents: Tensor) -> Tensor:
        """Log-probabilities (photos, hypotheses, tokens) of what follows history (photos, hypotheses, steps).

        `parents` says which hypothesis of the previous call each one continues.
        """
        network, tokens = self._network, history[..., -1]
        positions = torch.full_like(tokens, history.shape[-1] - 1)
        x = network.input_norm(network._embed_tokens(tokens, positions, self._entry_tokens))
        for layer, cache in zip(network.layers, self._caches, strict=True):
            assert isinstance(layer, Layer)
            x = layer.step(x, parents, cache, self._present)
        return network._logits(x, self._prefix, self._entry_outputs).log_softmax(-1)
