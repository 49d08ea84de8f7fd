"""The starter's constrained search, beside the same with no cache or batch. It needs torch and safetensors alone."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

import nocrek
from benchmarks.speed.timing import Comparison, median_seconds
from nocrek.decoding.beam import DecodingConfig, Step, beam_search
from nocrek.decoding.lexicon import UNKNOWN, Lexicon
from nocrek.decoding.preferences import with_preferences
from nocrek.decoding.rules import with_rules
from nocrek.models.cached import CachedDecoder
from nocrek.models.nocrek import NetworkConfig, NocRek, Prefix, causal_mask

_STARTER = Path(nocrek.__file__).with_name("starter")
_SLOTS = 5
_CONFIG = DecodingConfig(beam=5)


def _starter(device: torch.device, size: int) -> tuple[NocRek, Lexicon, Prefix]:
    """Load the starter, with a prefix of photos and their five nearest keys. Both come from its own calibration."""
    tensors = {name: tensor.to(device).float() for name, tensor in load_file(_STARTER / "weights.safetensors").items()}
    network = NocRek(NetworkConfig(**json.loads((_STARTER / "model.json").read_text())["network"])).to(device).eval()
    network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    if device.type == "cpu":
        network.pack()
    stored = json.loads((_STARTER / "lexicon.json").read_text(encoding="utf-8"))
    photos, keys = tensors["calibration.background"][:size], tensors["calibration.anchors"]
    nearest = (keys - keys.mean(0))[(photos @ keys.T).topk(_SLOTS).indices]
    scores = torch.tensor([6.0, 4, 1, 0, -1], device=device).expand(size, -1)
    roots = torch.full((size, _SLOTS, 2, 2), UNKNOWN, device=device)
    regions = photos[:, None].expand(-1, network.config.regions, -1)
    prefix = Prefix(regions, nearest, scores, scores.isfinite(), roots, roots[..., 0] * 0.0)
    return network, Lexicon(tuple(stored["words"]), stored["familiar"]), prefix


def _rows(prefix: Prefix, rows: list[int]) -> Prefix:
    return replace(prefix, **{name: tensor[rows] for name, tensor in vars(prefix).items()})


def _uncached(network: NocRek, prefix: Prefix) -> Step:
    """Make the baseline's step: it reads one photo's hypotheses from their start, with logits for the last token."""

    def step(history: Tensor, parents: Tensor) -> Tensor:
        tokens = history[0]
        positions = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        logits = network.read(_rows(prefix, [0] * len(tokens)), tokens, positions, causal_mask(positions), last=1)
        return logits.transpose(0, 1).log_softmax(-1)

    return step


class StarterSearch:
    """The starter's search for `size` photos, each with two constraints. Its methods return each photo's tokens."""

    def __init__(self, device: torch.device, size: int) -> None:
        self._network, self._lexicon, self._prefix = _starter(device, size)
        self._constraints = (len(self._lexicon.words) + torch.arange(4, device=device)).view(1, 2, 2)

    def _search(self, step: Step, prefix: Prefix) -> list[list[int]]:
        count = len(prefix.regions)
        step = with_preferences(step, self._lexicon, torch.zeros_like(prefix.scores), _CONFIG)
        step = with_rules(step, self._lexicon, [()] * count, prefix.regions.device)
        return beam_search(step, self._constraints.expand(count, -1, -1), _CONFIG)[0]

    @torch.no_grad()
    def cached(self) -> list[list[int]]:
        return self._search(CachedDecoder(self._network, self._prefix), self._prefix)

    @torch.no_grad()
    def uncached(self) -> list[list[int]]:
        alone = (_rows(self._prefix, [photo]) for photo in range(len(self._prefix.regions)))
        return [self._search(_uncached(self._network, own), own)[0] for own in alone]


def compare(device: torch.device, size: int, rounds: int) -> Iterator[Comparison]:
    search, found = StarterSearch(device, size), dict[str, list[list[int]]]()
    own, other = median_seconds(
        lambda: found.update(ours=search.cached()), lambda: found.update(baseline=search.uncached()), rounds=rounds
    )
    same = sum(one == two for one, two in zip(found["ours"], found["baseline"], strict=True)) / size
    yield Comparison("Beam 5, 2 constraints", "photos/s", size / own, size / other, {"share of equal captions": same})
