"""The real training objective on random weights and made-up photos. It needs only torch and SciPy.

The photos have COCO's sizes: 50 regions of 2,054 values, and five captions of 10.5 words on average.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nocrek.data.example import Example
from nocrek.decoding.beam import DecodingConfig
from nocrek.decoding.lexicon import SPECIAL_WORDS, Lexicon
from nocrek.knowledge.entry import Entry
from nocrek.models.nocrek import NetworkConfig, NocRek
from nocrek.models.retrieval import Calibration, RetrievalConfig
from nocrek.training.objectives.nocrek import Objective
from nocrek.vision.spec import KeySpec
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment

SIZES = {"tiny": (32, 4, 64, 2), "minilm": (384, 12, 1536, 3), "bert-base": (768, 12, 3072, 12)}
"""A transformer's width, heads, inner width and layers."""
CAPTIONS = 5
PAPER_TEXT = (35, 20)
"""The paper's L and N: the places for words and for tags in step 1."""
_WORDS, _ENTRIES, _KEY_WIDTH = 4000, 72, 768
_LOSS: Any = SimpleNamespace(
    padding_ratio=0.15,
    no_object_weight=0.1,
    retrieval_weight=1,
    label_smoothing=0.1,
    disguise_share=0.3,
    captions_per_photo=CAPTIONS,
    mask_share=0.15,
    most_masked=3,
)


def made_up_objective(size: str, device: torch.device, dtype: torch.dtype = torch.float32, **changes: Any) -> Objective:
    """Make stage 1's objective, with the same weights on any device. `changes` are to its `NetworkConfig`.

    Namespaces stand in for the model's bundle and the recipe, which would need the storage libraries.
    """
    torch.manual_seed(0)
    config = NetworkConfig(_WORDS, 2054, 50, 50, *SIZES[size], sum(PAPER_TEXT), 0.1, boxes=True, keys=_KEY_WIDTH)
    lexicon = Lexicon((*SPECIAL_WORDS, *(f"w{number}" for number in range(_WORDS - len(SPECIAL_WORDS)))), {})
    vectors, spec = torch.randn(_ENTRIES, _KEY_WIDTH).to(device), KeySpec("bert")
    model: Any = SimpleNamespace(
        network=NocRek(replace(config, **changes)),
        lexicon=lexicon,
        calibration=Calibration(vectors / _KEY_WIDTH**0.5, vectors.mean(0), vectors[:0], vectors.mean(0)),
        settings=SimpleNamespace(keys=spec, retrieval=RetrievalConfig(), decoding=DecodingConfig()),
    )
    entries = tuple(Entry(f"w{number}", plural=f"w{number}s") for number in range(_ENTRIES))
    forms = tuple(entry.forms for entry in entries)
    keys = scorer_for(spec).keys(model, (vectors, vectors, vectors), torch.ones(3, _ENTRIES, device=device))
    roots = torch.tensor([lexicon.roots(own) for own in forms], device=device)
    segment = Segment(entries, forms, keys, roots[..., :2].long(), roots[..., 2])
    return Objective(model, segment, keys.token.float().expand(3, -1, -1), _LOSS).to(device, dtype).train()


def made_up_photos(count: int, device: torch.device, seed: int = 0) -> list[Example]:
    """Make the same photos for any device. For a GPU they are pinned, as training's feed pins them."""
    rng = np.random.default_rng(seed)

    def caption() -> str:
        return " ".join(f"w{word}" for word in rng.integers(_WORDS - 2, size=8 + round(rng.exponential(2.5))))

    regions = torch.from_numpy(rng.random((count, 50, 2054), np.float32)).half()
    regions = regions.pin_memory() if device.type == "cuda" else regions
    tags = [[f"w{word}" for word in rng.integers(_ENTRIES, size=3)] for _ in range(count)]
    return [Example(str(n), [caption() for _ in range(CAPTIONS)], tags[n], regions[n]) for n in range(count)]


def stepper(
    module: nn.Module, batches: list[list[Example]], loss_of: Callable[[list[Example]], Tensor] | None = None
) -> Callable[[], Tensor]:
    """Return a function that trains on the next batch, and returns its loss. By default that is the module's own."""
    optimizer, turns = torch.optim.AdamW(module.parameters(), 1e-4, fused=True), cycle(batches)

    def step() -> Tensor:
        loss = loss_of(next(turns)) if loss_of else module(next(turns), (0, 0))["loss"]
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step
