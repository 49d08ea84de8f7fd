"""Stage 1's step beside the paper's loop and a large matrix product. It needs torch and SciPy alone.

The photos are made up, with COCO's sizes: 50 regions of 2,054 values, and five captions of 10.5 words on average.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from nocrek.models.scoring import make_keys, matching_logits
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, linear
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.timing import Comparison, median_seconds
from nocrek.common.hardware import trains_in_bf16
from nocrek.data.example import Example
from nocrek.decoding.lexicon import SPECIAL_WORDS, Lexicon
from nocrek.knowledge.entry import Entry
from nocrek.models.matching import deferred_hungarian_loss
from nocrek.models.nocrek import ABSENT, NetworkConfig, NocRek
from nocrek.models.retrieval import Calibration, RetrievalConfig
from nocrek.models.transformer import compile_layers
from nocrek.training.objective import Objective
from nocrek.vision.spec import KeySpec
from nocrek.vocabulary.segment import Segment

SIZES = {"minilm": (384, 12, 1536, 3), "bert-base": (768, 12, 3072, 12)}
_WORDS, _ENTRIES, _KEY_WIDTH = 4000, 72, 768
_CAPTIONS, _L, _N, _MASKED = 5, 35, 20, 2
_LOSS: Any = SimpleNamespace(
    padding_ratio=0.15,
    no_object_weight=0.1,
    retrieval_weight=1,
    label_smoothing=0.1,
    disguise_share=0.3,
    captions_per_photo=_CAPTIONS,
)


def _objective(size: str, device: torch.device, text: tuple[int, int] = (0, 0)) -> Objective:
    """The real objective. A namespace stands for the model's bundle, which would need the storage libraries."""
    torch.manual_seed(0)
    config = NetworkConfig(_WORDS, 2054, 50, 50, *SIZES[size], _L + _N, 0.1, boxes=True, keys=_KEY_WIDTH)
    lexicon = Lexicon((*SPECIAL_WORDS, *(f"w{number}" for number in range(_WORDS - len(SPECIAL_WORDS)))), {})
    vectors = torch.randn(_ENTRIES, _KEY_WIDTH, device=device)
    model: Any = SimpleNamespace(
        network=NocRek(replace(config, step_one_text=text)),
        lexicon=lexicon,
        calibration=Calibration(vectors / _KEY_WIDTH**0.5, vectors.mean(0), vectors[:0], vectors.mean(0)),
        settings=SimpleNamespace(keys=KeySpec("bert"), retrieval=RetrievalConfig()),
    )
    entries = tuple(Entry(f"w{number}", plural=f"w{number}s") for number in range(_ENTRIES))
    forms = tuple(entry.forms for entry in entries)
    keys = make_keys(model, (vectors, vectors, vectors), torch.ones(3, _ENTRIES, device=device))
    roots = torch.tensor([lexicon.roots(own) for own in forms], device=device)
    segment = Segment(entries, forms, keys, roots[..., :2].long(), roots[..., 2])
    dtype = torch.bfloat16 if trains_in_bf16(device) else torch.float32
    return Objective(model, segment, keys.token.expand(3, -1, -1), _LOSS).to(device, dtype).train()


def _photos(count: int, device: torch.device, rng: np.random.Generator) -> list[Example]:
    def caption() -> str:
        return " ".join(f"w{word}" for word in rng.integers(_WORDS - 2, size=8 + round(rng.exponential(2.5))))

    regions = torch.rand(count, 50, 2054).half()
    regions = regions.pin_memory() if device.type == "cuda" else regions
    tags = [[f"w{word}" for word in rng.integers(_ENTRIES, size=3)] for _ in range(count)]
    return [Example(str(n), [caption() for _ in range(_CAPTIONS)], tags[n], regions[n]) for n in range(count)]


def _papers_loss(objective: Objective, photos: list[Example], device: torch.device) -> Tensor:
    """One caption a sequence, padded, and two passes over words, tags and regions. Logits are for the masks alone."""
    network, lexicon = objective.network, objective.model.lexicon
    regions = torch.stack([photo.regions for photo in photos]).to(device).float()
    rows = [
        [*lexicon.encode(tuple(photo.captions[0].split()), ()), *[ABSENT] * _L][:_L]
        + [*lexicon.encode(tuple(photo.tags), ()), *[ABSENT] * _N][:_N]
        for photo in photos
    ]
    text = torch.tensor(rows, device=device)
    words = network.word_table(text.clamp(min=0)) + network.position_table.weight
    inputs = torch.cat([words, network.embed_regions(regions)], 1)
    visible = torch.cat([text != ABSENT, regions.any(-1)], 1)[:, None]
    features = nn.functional.normalize(network.residual(network.encode(inputs, visible)[0][:, -50:]).float(), dim=-1)
    logits = matching_logits(objective.model, features, objective.segment.keys.text)
    targets = [objective.segment.names.mentioned(photo.tags) for photo in photos]
    retrieval = deferred_hungarian_loss(logits, targets, _LOSS.no_object_weight)().mean()
    retrieved = objective.segment.keys.token[logits[:, :_N, :-1].argmax(-1)].to(inputs.dtype)
    inputs = torch.cat([inputs[:, :_L], network.key_input(retrieved), inputs[:, -50:]], 1)
    states = network.head_norm(gelu(network.head(network.encode(inputs, visible)[0][:, :_MASKED])))
    scores = linear(states, network.word_table.weight, network.word_bias).float()
    return retrieval + cross_entropy(scores.flatten(0, 1), text[:, :_MASKED].flatten())


def _stepper(module: nn.Module, loss: Callable[[Any], Tensor], batches: list[list[Example]]) -> Callable[[], None]:
    optimizer, turns = torch.optim.AdamW(module.parameters(), 1e-4, fused=True), cycle(batches)

    def step() -> None:
        loss(next(turns)).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def _useful_operations(objective: Objective, photos: list[Example]) -> float:
    """Of the matrix products for one photo, on average. Alone in its batch, a photo has no padding."""
    with FlopCounterMode(display=False) as counter:
        for photo in photos:
            objective([photo], (0, 0))["loss"].backward()
    objective.zero_grad()
    return float(counter.get_total_flops()) / len(photos)


def compare(size: str, device: torch.device, batch: int | None, compiled: bool, rounds: int) -> Iterator[Comparison]:
    batch, rng = batch or (16 if device.type == "cpu" else 128), np.random.default_rng(0)
    ours, papers = _objective(size, device), _objective(size, device, (_L, _N))
    batches = [_photos(batch, device, rng) for _ in range(4)]
    operations = _useful_operations(ours, batches[0][:16])
    if compiled:
        compile_layers(ours)
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device, dtype=ours.network.word_bias.dtype)
    product = torch.empty_like(matrix)
    own, paper, matmul = median_seconds(
        _stepper(ours, lambda photos: ours(photos, (0, 0))["loss"], batches),
        # As many captions in a step as ours has, so that the optimizer weighs the same in both.
        _stepper(papers, lambda photos: _papers_loss(papers, photos * _CAPTIONS, device), batches),
        lambda: torch.mm(matrix, matrix, out=product),
        rounds=rounds,
    )
    captions = batch * _CAPTIONS
    yield Comparison(f"Training step ({size})", "captions/s", captions / own, captions / paper, 5)
    details = {"GFLOP a photo": operations / 1e9}
    yield Comparison(
        "Its useful work", "GFLOP/s", operations * batch / own / 1e9, 2 * side**3 / matmul / 1e9, 0.6, details
    )
