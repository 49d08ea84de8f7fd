"""Stage 1's step beside the paper's loop and a large matrix product. It needs only torch and SciPy."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, linear
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.timing import Comparison, median_seconds
from benchmarks.synthetic import CAPTIONS, PAPER_TEXT, made_up_objective, made_up_photos, stepper
from nocrek.common.hardware import trains_in_bf16
from nocrek.data.example import Example
from nocrek.models.matching import deferred_hungarian_loss
from nocrek.models.nocrek import ABSENT
from nocrek.models.transformer import compile_layers
from nocrek.training.objectives.nocrek import Objective
from nocrek.vocabulary.scorers import scorer_for

_L, _N = PAPER_TEXT
_MASKED = 2


def _papers_loss(objective: Objective, photos: list[Example], device: torch.device) -> Tensor:
    """Compute the loss as the paper does: one padded caption in a sequence, two full passes, and logits at masks."""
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
    scorer = scorer_for(objective.model.settings.keys)
    logits = scorer.matching_logits(objective.model, features, objective.segment.keys.text)
    targets = [objective.segment.names.mentioned(photo.tags) for photo in photos]
    retrieval = deferred_hungarian_loss(logits, targets, objective.config.no_object_weight)().mean()
    retrieved = objective.segment.keys.token[logits[:, :_N, :-1].argmax(-1)].to(inputs.dtype)
    inputs = torch.cat([inputs[:, :_L], network.key_input(retrieved), inputs[:, -50:]], 1)
    states = network.head_norm(gelu(network.head(network.encode(inputs, visible)[0][:, :_MASKED])))
    scores = linear(states, network.word_table.weight, network.word_bias).float()
    return retrieval + cross_entropy(scores.flatten(0, 1), text[:, :_MASKED].flatten())


def _useful_operations(objective: Objective, photos: list[Example]) -> float:
    """Count the mean operations of one photo's matrix products. Alone in its batch, a photo has no padding."""
    with FlopCounterMode(display=False) as counter:
        for photo in photos:
            objective([photo], (0, 0))["loss"].backward()
    objective.zero_grad()
    return float(counter.get_total_flops()) / len(photos)


def compare(size: str, device: torch.device, batch: int | None, compiled: bool, rounds: int) -> Iterator[Comparison]:
    batch = batch or (16 if device.type == "cpu" else 128)
    dtype = torch.bfloat16 if trains_in_bf16(device) else torch.float32
    ours, papers = (made_up_objective(size, device, dtype, step_one_text=text) for text in ((0, 0), PAPER_TEXT))
    batches = [made_up_photos(batch, device, seed) for seed in range(4)]
    operations = _useful_operations(ours, batches[0][:16])
    if compiled:
        compile_layers(ours)
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device, dtype=ours.network.word_bias.dtype)
    product = torch.empty_like(matrix)
    own, paper, matmul = median_seconds(
        stepper(ours, batches),
        # As many captions in a step as ours has, so that the optimizer weighs the same in both.
        stepper(papers, batches, lambda photos: _papers_loss(papers, photos * CAPTIONS, device)),
        lambda: torch.mm(matrix, matrix, out=product),
        rounds=rounds,
    )
    captions = batch * CAPTIONS
    yield Comparison(f"Training step ({size})", "captions/s", captions / own, captions / paper)
    details = {"GFLOP a photo": operations / 1e9}
    yield Comparison("Its useful work", "GFLOP/s", operations * batch / own / 1e9, 2 * side**3 / matmul / 1e9, details)
