"""NOC-REK: one transformer that first retrieves entries for a photo's regions, then writes the caption.

Tokens below `config.words` are words. Token `words + 2 * slot` is the singular of the entry in that
slot of the prefix, and the next one is its plural.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, normalize

from nocrek.decoding.lexicon import UNKNOWN
from nocrek.models.dropout import dropout
from nocrek.models.packed import Linear, Product
from nocrek.models.transformer import KeysAndValues, Layer
from nocrek.vision.spec import BOX_VALUES

# Cosines are multiplied by 100, so at an ordinary learning rate an unscaled residual would swamp SigLIP.
_RESIDUAL_SCALE = 0.004
CONFIDENT_SCORE = 6.0
MASK, ABSENT = -1, -2
"""Tokens that are only read: a masked word, and the filling of step 1's text."""


@dataclass(frozen=True)
class NetworkConfig:
    family: ClassVar[str] = "nocrek"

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
    boxes: bool = False
    """Whether the regions are a detector's, with their places, where otherwise they are a grid's."""
    keys: int = 0
    """The keys' width, if they are not in the regions' own space."""
    masked: bool = False
    """Whether a word is predicted at a mask in its place, where otherwise the word before it does that."""
    step_one_text: tuple[int, int] = (0, 0)
    """The paper's L and N: the places for words and for tags that step 1 reads."""

    @property
    def appearance(self) -> int:
        return self.feature_width - BOX_VALUES * self.boxes

    @property
    def key_width(self) -> int:
        return self.keys or self.appearance

    def network(self) -> "NocRek":
        return NocRek(self)


@dataclass(frozen=True)
class Prefix:
    """What step 2 knows of each photo.

    A new entry is seen only through its key, so any name will do. A taught one also builds on its words:
    it is about as likely as its first word would be, and reads on like its last.
    """

    regions: Tensor
    """(photos, regions, feature width)"""
    keys: Tensor
    """(photos, slots, key width)"""
    scores: Tensor
    """(photos, slots); -inf marks an empty slot."""
    new: Tensor
    """(photos, slots): whether the entry is one that training did not teach."""
    root_words: Tensor
    """(photos, slots, 2, 2): the first and last word of the singular and of the plural."""
    root_priors: Tensor
    """(photos, slots, 2): the log-probability of the rest of the name after its first word."""

    def only(self, photos: list[int]) -> "Prefix":
        return Prefix(*(tensor[photos] for tensor in vars(self).values()))

    def words(self, end: int) -> Tensor:
        """Return each entry token's first (`end` 0) or last (-1) word, as (photos, 2 * slots)."""
        taught = ~self.new & self.scores.isfinite()
        return torch.where(taught[..., None], self.root_words[..., end], UNKNOWN).flatten(1)


class EntryOutputs(NamedTuple):
    """The output layer's rows for the entry tokens. Each tensor starts with (photos, 2 * slots)."""

    vectors: Tensor
    biases: Tensor
    first: Tensor
    """The word whose logit it builds on."""
    replaced: Tensor
    """An entry that is one taught word takes that word's place. Others have UNKNOWN here."""


class NocRek(nn.Module):
    photo_mean: Tensor
    mixed_precision = False
    """Whether training multiplies the large matrices in bf16. The weights, and all cosines, stay in fp32."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        width, features, keys = config.width, config.appearance, config.key_width
        self.register_buffer("photo_mean", torch.zeros(features))
        self.layers = nn.ModuleList(
            Layer(width, config.heads, config.inner, config.dropout) for _ in range(config.layers)
        )
        self.input_norm = nn.LayerNorm(width, eps=1e-12)
        self.word_table = nn.Embedding(config.words, width)
        self.position_table = nn.Embedding(config.positions, width)
        self.region_input = nn.Linear(features, width)
        self.key_input = nn.Linear(keys, width)
        self.score_input = nn.Linear(3, width)
        self.region_places = nn.Parameter(0.02 * torch.randn(BOX_VALUES if config.boxes else config.regions, width))
        self.forms = nn.Parameter(0.02 * torch.randn(2, width))
        self.residual = nn.Linear(width, keys)
        self.no_object = nn.Parameter(torch.randn(keys))
        self.head = Linear(width, width)
        self.head_norm = nn.LayerNorm(width)
        self.word_bias = nn.Parameter(torch.zeros(config.words))
        self._word_output = Product()
        self.entry_output = nn.Linear(width, 2 * (width + 1))
        for layer in (self.word_table, self.position_table, self.region_input, self.key_input, self.score_input):
            nn.init.normal_(layer.weight, std=0.02)
        for layer in (self.residual, self.region_input, self.key_input, self.score_input):
            nn.init.zeros_(layer.bias)
        if not config.keys:
            nn.init.zeros_(self.residual.weight)
        if config.masked or any(config.step_one_text):
            self.mask = nn.Parameter(0.02 * torch.randn(width))

    def pack(self) -> None:
        """Speed up a network that was loaded from a file, and will only caption on this CPU."""
        self._word_output.pack(self.word_table.weight, self.word_bias)
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.product.pack(layer.weight, layer.bias)

    def _products(self, x: Tensor) -> AbstractContextManager[object]:
        mixed = self.mixed_precision and self.training
        return torch.autocast(x.device.type, torch.bfloat16) if mixed else nullcontext()

    def _vector_input(self, layer: nn.Linear, vectors: Tensor) -> Tensor:
        # Three times unit length gives outputs of about the size of BERT's word embeddings.
        scaled = 3 * normalize(vectors.float(), dim=-1).to(layer.weight.dtype)
        return layer(dropout(scaled, self.config.feature_dropout, self.training))

    def embed_regions(self, regions: Tensor) -> Tensor:
        looks, boxes = regions[..., : self.config.appearance], regions[..., self.config.appearance :]
        places = self.region_places
        where = boxes.to(places.dtype) @ places if self.config.boxes else places[: regions.shape[1]]
        return self._vector_input(self.region_input, looks - self.photo_mean) + where

    def encode(self, x: Tensor, visible: Tensor | None, skipped: int = 0) -> tuple[Tensor, list[KeysAndValues]]:
        """Run the transformer on inputs (photos, n, width), with an attention mask (photos, 1 or n, n).

        Returns the states (photos, n - skipped, width), without those of the first `skipped` places, and each
        layer's keys and values.
        """
        x = dropout(self.input_norm(x), self.config.dropout, self.training)
        keys_and_values = []
        with self._products(x):
            for layer in self.layers:
                x, pair = layer(x, visible, skipped if layer is self.layers[-1] else 0)
                keys_and_values.append(pair)
        return x, keys_and_values

    def region_features(self, regions: Tensor, text: Tensor | None = None) -> Tensor:
        """Step 1: (photos, regions, key width) unit vectors in fp32. In SigLIP's space, it starts as the identity.

        `text` (photos, L + N) has a masked caption and tags. At inference it is all masks.
        """
        inputs, present = self.embed_regions(regions), regions.any(-1)
        if length := sum(self.config.step_one_text):
            text = present.new_full((len(regions), length), MASK, dtype=torch.long) if text is None else text
            words = torch.where((text == MASK)[..., None], self.mask, self.word_table(text.clamp(min=0)))
            # Positions tell words from tags, where the paper has separators.
            inputs = torch.cat([words + self.position_table.weight[:length], inputs], 1)
            present = torch.cat([text != ABSENT, present], 1)
        hidden, _ = self.encode(inputs, present[:, None], length)
        output = self.residual(hidden).float()
        looks = regions[..., : self.config.appearance].float()
        return normalize(output if self.config.keys else looks + _RESIDUAL_SCALE * output, dim=-1)

    def embed_prefix(self, prefix: Prefix) -> tuple[Tensor, Tensor, Tensor]:
        """Embed the regions and entries that step 2 reads.

        Returns the inputs (photos, n, width), which of them exist (photos, n), and the inputs for entry tokens
        within a caption (photos, 2 * slots, width).
        """
        regions = self.embed_regions(prefix.regions[:, : self.config.caption_regions])
        keys = self._vector_input(self.key_input, prefix.keys)
        score, new = (prefix.scores / CONFIDENT_SCORE).clamp(-1, 1.5), prefix.new.float()
        last_words = self.word_table(prefix.words(-1))
        entries = (
            keys + last_words[:, ::2] + self.score_input(3 * torch.stack([score, new, score * new], -1).to(keys.dtype))
        )
        present = torch.cat([prefix.regions[:, : regions.shape[1]].any(-1), prefix.scores.isfinite()], 1)
        entry_tokens = (keys[:, :, None] + self.forms).flatten(1, 2) + last_words  # (photos, 2 * slots, width)
        return torch.cat([regions, entries], 1), present, entry_tokens

    def embed_tokens(self, tokens: Tensor, positions: Tensor, entry_tokens: Tensor) -> Tensor:
        words = self.word_table(tokens.clamp(0, self.config.words - 1))
        if self.config.masked:
            words = torch.where((tokens == MASK)[..., None], self.mask, words)
        slots = (tokens - self.config.words).clamp(min=0)
        entries = entry_tokens.gather(1, slots[..., None].expand_as(words))
        return torch.where((tokens < self.config.words)[..., None], words, entries) + self.position_table(positions)

    def entry_outputs(self, entry_states: Tensor, prefix: Prefix) -> EntryOutputs:
        outputs = self.entry_output(entry_states).unflatten(-1, (2, -1)).flatten(1, 2)
        empty = ~prefix.scores.isfinite().repeat_interleave(2, 1)
        biases = outputs[..., -1] + prefix.root_priors.masked_fill(prefix.new[..., None], 0).flatten(1)
        vectors, first = outputs[..., :-1] * self.config.width**-0.5, prefix.words(0)
        replaced = torch.where(first == prefix.words(-1), first, UNKNOWN)
        return EntryOutputs(vectors, biases.masked_fill(empty, -torch.inf), first, replaced)

    def logits(self, states: Tensor, outputs: EntryOutputs) -> Tensor:
        states = self.head_norm(gelu(self.head(states)))
        with self._products(states):
            words = self._word_output(states, self.word_table.weight, self.word_bias)
        first, replaced = (ids[:, None].expand(-1, states.shape[1], -1) for ids in (outputs.first, outputs.replaced))
        entries = words.gather(2, first) + states @ outputs.vectors.mT + outputs.biases[:, None]
        blocks = torch.where(replaced == UNKNOWN, 0, -torch.inf)
        return torch.cat([words.float(), entries.float()], -1).scatter_add_(2, replaced, blocks)

    def forward(self, prefix: Prefix, tokens: Tensor, positions: Tensor) -> Tensor:
        """Step 2: next-token logits (photos, n, words + 2 * slots) for tokens and positions (photos, n).

        A photo's captions stand in one row and share its prefix. Each starts at position 0 and sees only itself.
        """
        visible = causal_mask(positions)
        if not self.config.masked:
            return self.read(prefix, tokens, positions, visible)
        # Each token gets a mask after it, which sees what the token sees and itself, and which nothing else sees.
        itself = torch.eye(tokens.shape[1], dtype=torch.bool, device=tokens.device).expand_as(visible)
        visible = torch.cat([torch.cat([visible, itself & False], 2), torch.cat([visible, itself], 2)], 1)
        both = torch.cat([tokens, torch.full_like(tokens, MASK)], 1)
        return self.read(prefix, both, torch.cat([positions, positions + 1], 1), visible, last=tokens.shape[1])

    def at_masks(self, prefix: Prefix, tokens: Tensor, positions: Tensor) -> Tensor:
        """Like `forward`, but each place's logits are for its own token, as masked-word training needs."""
        return self.read(prefix, tokens, positions, causal_mask(positions))

    def read(self, prefix: Prefix, tokens: Tensor, positions: Tensor, among: Tensor, last: int = 0) -> Tensor:
        """Run step 2 with the attention mask `among` (photos, n, n). With `last`, give only the last places' logits."""
        inputs, present, entry_tokens = self.embed_prefix(prefix)
        length, n = inputs.shape[1], tokens.shape[1]
        visible = present.new_zeros(len(tokens), length + n, length + n)
        visible[:, :, :length] = present[:, None]
        visible[:, length:, length:] = among
        inputs, slots = (
            torch.cat([inputs, self.embed_tokens(tokens, positions, entry_tokens)], 1),
            prefix.keys.shape[1],
        )
        states, _ = self.encode(inputs, visible, length - slots)
        return self.logits(states[:, -(last or n) :], self.entry_outputs(states[:, :slots], prefix))


def causal_mask(positions: Tensor) -> Tensor:
    """Make the attention mask (photos, n, n) in which a token sees the earlier ones of its own caption."""
    caption = (positions == 0).cumsum(1)
    return (caption[:, :, None] == caption[:, None]).tril()
