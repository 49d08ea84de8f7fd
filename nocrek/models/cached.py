"""NOC-REK's step 2, one token at a time."""

import torch
from torch import Tensor

from nocrek.decoding.beam import DEAD
from nocrek.models.nocrek import MASK, EntryOutputs, NocRek, Prefix
from nocrek.models.transformer import Layer

_ROOM = 24  # A full cache grows by this many tokens for each hypothesis.


class CachedDecoder:
    """The step function for beam search and sampling, with a key/value cache.

    A photo's hypotheses share one cache, which is never reordered. An attention mask lets each hypothesis see only
    the prefix and its own earlier tokens.
    """

    def __init__(self, network: NocRek, prefix: Prefix) -> None:
        self._network = network
        inputs, present, self._entry_tokens = network.embed_prefix(prefix)
        self._visible = present[:, None]  # (photos, hypotheses, places in the cache)
        states, pairs = network.encode(inputs, self._visible, inputs.shape[1] - prefix.keys.shape[1])
        self._entry_outputs = network.entry_outputs(states, prefix)
        self._caches = [torch.stack(pair) for pair in pairs]

    def __call__(self, history: Tensor, parents: Tensor) -> Tensor:
        """Return log-probabilities (photos, hypotheses, tokens) of what follows history (photos, hypotheses, steps).

        `parents` says which hypothesis of the previous call each one continues.
        """
        tokens, position = history[..., -1], history.shape[-1] - 1
        rows = (parents != DEAD).flatten().nonzero()[:, 0]
        photos = rows // tokens.shape[1]
        parents = parents.clamp(min=0) if position else torch.zeros_like(parents)
        inherited = self._visible.gather(1, parents[..., None].expand(-1, -1, self._visible.shape[-1]))
        x, self._visible = self._advance(tokens, position, rows, inherited)
        if self._network.config.masked:
            # The appended mask is not kept: the word that is chosen takes its place.
            x, _ = self._advance(torch.full_like(tokens, MASK), position + 1, rows, self._visible)
        logits = self._network.logits(x[:, None], EntryOutputs(*(part[photos] for part in self._entry_outputs)))[:, 0]
        spread = logits.new_zeros(tokens.numel(), logits.shape[1]).index_copy_(0, rows, logits.log_softmax(-1))
        return spread.unflatten(0, tokens.shape)

    def _advance(self, tokens: Tensor, position: int, rows: Tensor, visible: Tensor) -> tuple[Tensor, Tensor]:
        """Read one more token (photos, hypotheses) for the living hypotheses, whose flat indices are `rows`.

        Returns their states (rows, width), and the attention mask with the new places added.
        """
        network, (photos, hypotheses) = self._network, tokens.shape
        itself = torch.eye(hypotheses, dtype=torch.bool, device=tokens.device).expand(photos, -1, -1)
        visible = torch.cat([visible, itself], -1)
        used = visible.shape[-1]
        if used > self._caches[0].shape[-2]:
            self._caches = [_enlarged(cache, used + _ROOM * hypotheses) for cache in self._caches]
        inputs = network.embed_tokens(tokens, torch.full_like(tokens, position), self._entry_tokens)
        x: Tensor = network.input_norm(inputs.flatten(0, 1)[rows])
        for layer, cache in zip(network.layers, self._caches, strict=True):
            assert isinstance(layer, Layer)
            x = layer.step(x, rows, cache[..., :used, :], visible)
        return x, visible


def _enlarged(cache: Tensor, places: int) -> Tensor:
    larger = cache.new_empty(*cache.shape[:-2], places, cache.shape[-1])
    larger[..., : cache.shape[-2], :] = cache
    return larger
