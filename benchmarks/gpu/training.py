"""Both stages of training: against the CPU's result, in bf16, and timed."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.gpu.findings import CPU, Finding, Setup, Skipped, relative_error
from benchmarks.speed import step as step_speed
from benchmarks.speed.timing import median_seconds
from benchmarks.synthetic import CAPTIONS, PAPER_TEXT, made_up_objective, made_up_photos, stepper
from nocrek.common.hardware import has_bf16, trains_in_bf16
from nocrek.evaluation.cider import CiderD
from nocrek.language.words import split_words
from nocrek.training.objectives.nocrek import Objective
from nocrek.training.objectives.packing import generators
from nocrek.training.objectives.scst import SelfCritical

_COMPARED_PHOTOS, _SCST_PHOTOS, _LEARNING_STEPS = 4, 16, 12
_NETWORKS: dict[str, dict[str, Any]] = {"next word": {}, "masked": {"masked": True, "step_one_text": PAPER_TEXT}}


def _gradient(loss: Tensor, module: nn.Module) -> Tensor:
    loss.backward()
    return torch.cat([own.grad.flatten() for own in module.parameters() if own.grad is not None])


def _loss_and_gradient(objective: Objective, device: torch.device) -> tuple[Tensor, Tensor]:
    """Without dropout, whose random numbers differ between devices."""
    loss = objective.eval()(made_up_photos(_COMPARED_PHOTOS, device), (0, 0))["loss"]
    return loss, _gradient(loss, objective)


def step(setup: Setup) -> Iterator[Finding]:
    for name, changes in _NETWORKS.items():
        found, expected = (
            _loss_and_gradient(made_up_objective(setup.size, device, **changes), device)
            for device in (setup.device, CPU)
        )
        yield Finding(f"{name}: error of the loss", relative_error(found[0], expected[0]), 1e-3)
        yield Finding(f"{name}: error of the gradient", relative_error(found[1], expected[1]), 0.02)
    batches = [made_up_photos(setup.batch, setup.device, seed) for seed in range(4)]
    (seconds,) = median_seconds(stepper(made_up_objective(setup.size, setup.device), batches), rounds=setup.rounds)
    yield Finding("captions/s in fp32", setup.batch * CAPTIONS / seconds)


def bf16(setup: Setup) -> Iterator[Finding]:
    size, device = setup.size, setup.device
    if device.type == "cuda" and not has_bf16(device):
        raise Skipped("this GPU has no bf16, so nocrek uses fp32 on it")
    found, expected = (
        _loss_and_gradient(made_up_objective(size, device, dtype), device) for dtype in (torch.bfloat16, torch.float32)
    )
    yield Finding("error of the loss, against fp32", relative_error(found[0], expected[0]), 0.02)
    # Rounding tips some matches and retrievals, which random weights leave nearly tied.
    yield Finding("error of the gradient, against fp32", relative_error(found[1], expected[1]), 0.5)
    train = stepper(made_up_objective(size, device, torch.bfloat16), [made_up_photos(_COMPARED_PHOTOS, device)])
    losses = [float(train()) for _ in range(_LEARNING_STEPS)]
    yield Finding(f"last loss / first loss, in {_LEARNING_STEPS} steps on one batch", losses[-1] / losses[0], 0.99)


def speed(setup: Setup) -> Iterator[Finding]:
    """Time stage 1 in the precision that training would choose."""
    whole, useful = step_speed.compare(setup.size, setup.device, setup.batch, False, setup.rounds)
    yield Finding("captions/s", whole.ours)
    yield Finding("captions/s of the paper's loop", whole.baseline)
    yield Finding("GFLOP/s of useful work", useful.ours)
    yield Finding("GFLOP/s of a large matrix product", useful.baseline)


def _self_critical(objective: Objective, draw: str = "random") -> SelfCritical:
    config: Any = SimpleNamespace(
        reward="cider",
        alpha=0.3,
        only_targets=False,
        invention_penalty=0.1,
        samples=CAPTIONS,
        draw=draw,
        baseline="greedy" if draw == "random" else "leave-one-out",
        temperature=1.0,
    )
    corpus = ([split_words(text) for text in photo.captions] for photo in made_up_photos(_SCST_PHOTOS, CPU))
    return SelfCritical(objective, CiderD(corpus), config).train()


def _policy(size: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities of fixed captions, and their gradient. Drawn ones would differ by rounding."""
    objective, photos = made_up_objective(size, device), made_up_photos(_COMPARED_PHOTOS, device)
    stage_two, lexicon = _self_critical(objective), objective.model.lexicon
    prefix = stage_two.first_step(photos, generators(photos, (0, 0)))[1]
    log_probs = stage_two.log_probs(
        prefix, [[lexicon.encode(split_words(it), ()) for it in own.captions] for own in photos]
    )
    return log_probs, _gradient(log_probs.mean(), stage_two)


def scst(setup: Setup) -> Iterator[Finding]:
    size, device = setup.size, setup.device
    found, expected = _policy(size, device), _policy(size, CPU)
    yield Finding("error of the log-probabilities", relative_error(found[0], expected[0]), 1e-3)
    yield Finding("error of their gradient", relative_error(found[1], expected[1]), 0.02)
    photos = made_up_photos(min(setup.batch, _SCST_PHOTOS), device)
    for draw in ("random", "beam"):
        objective = made_up_objective(size, device, torch.bfloat16 if trains_in_bf16(device) else torch.float32)
        (seconds,) = median_seconds(stepper(_self_critical(objective, draw), [photos]), rounds=setup.rounds)
        broken = sum(int((~own.isfinite()).sum()) for own in objective.parameters())
        yield Finding(f"draw={draw}: weights that are not finite after training", broken, 0)
        yield Finding(f"draw={draw}: photos/s", len(photos) / seconds)
