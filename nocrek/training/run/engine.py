"""Wraps an objective in a DeepSpeed engine, and reads and restores its fp32 state."""

import os
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from nocrek.common.hardware import has_bf16, trains_in_bf16
from nocrek.models.nocrek import NocRek
from nocrek.models.transformer import compile_layers

if TYPE_CHECKING:  # The engine runs with torch and DeepSpeed alone.
    from nocrek.training.recipe import Recipe

_PRETRAINED = ("layers.", "input_norm.", "word_table.", "position_table.")
"""Prefixes of the names of the weights that come from the checkpoint."""
_MOMENTS = ("exp_avg", "exp_avg_sq")


def deepspeed_config(recipe: "Recipe", bf16: bool) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": recipe.micro_batch,
        "gradient_accumulation_steps": recipe.optim.accumulation,
        "gradient_clipping": recipe.optim.clip,
        "bf16": {"enabled": bf16},
        "zero_optimization": {
            # In stage 0, DeepSpeed gives no access to the fp32 weights behind bf16 ones, which checkpoints need.
            "stage": max(recipe.zero, int(bf16)),
            # The default buckets are 2 GB each, far more than these models' gradients.
            "reduce_bucket_size": 2**25,
            "allgather_bucket_size": 2**25,
        },
        "zero_allow_untested_optimizer": True,
        "steps_per_print": 2**31,
    }


def make_optimizer(objective: torch.nn.Module, recipe: "Recipe") -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for name, weights in objective.get_submodule("network").named_parameters():
        rate = recipe.optim.lr if name.startswith(_PRETRAINED) else recipe.optim.new_lr
        groups.setdefault((rate, recipe.optim.weight_decay if weights.dim() > 1 else 0.0), []).append(weights)
    settings = [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.98), eps=1e-6, fused=True)


def start_engine(
    objective: torch.nn.Module,
    recipe: "Recipe",
    steps: int,
    device: torch.device,
    resumed: tuple[int, dict[str, Tensor]] | None = None,
) -> Any:
    """Make the engine for a run of `steps` steps. `resumed` is a step number and the result of `state_of` there."""
    os.environ["DS_ACCELERATOR"] = device.type  # Read on import.
    import deepspeed
    from deepspeed.utils import safe_set_full_fp32_param

    if device.type == "cuda":
        os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed takes this for the GPU's number.

    # This optional CPU op takes over a minute to compile and needs g++.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    bf16 = trains_in_bf16(device) if recipe.precision == "auto" else recipe.precision == "bf16"
    optimizer = make_optimizer(objective.to(device), recipe)
    if isinstance(network := objective.get_submodule("network"), NocRek):
        network.mixed_precision = recipe.precision == "mixed" and has_bf16(device)
    if recipe.compile:
        compile_layers(objective)
    warmup = max(1.0, recipe.optim.warmup * steps)
    skipped = resumed[0] - 1 if resumed else 0  # `_restore` takes one step.

    def rate(step: int) -> float:
        return min((skipped + step + 1) / warmup, 1.0, (steps - skipped - step) / max(1.0, steps - warmup))

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    exact = [(weights, weights.detach().clone()) for weights in objective.parameters()] if bf16 else []
    engine, *_ = deepspeed.initialize(
        model=objective, optimizer=optimizer, lr_scheduler=schedule, config=deepspeed_config(recipe, bf16)
    )
    # DeepSpeed would copy all gradients twice to average them, even with no other worker.
    engine.enable_backward_allreduce = engine.dp_world_size > 1 or engine.zero_optimization()
    for weights, values in exact:  # DeepSpeed makes its fp32 masters from the rounded weights.
        safe_set_full_fp32_param(weights, values)
    # Adam would make these in its first step, but ZeRO looks for those of all groups when one group has stepped.
    for weights in (weights for group in optimizer.param_groups for weights in group["params"]):
        moments = {moment: torch.zeros_like(weights) for moment in _MOMENTS}
        optimizer.state[weights] = {"step": weights.new_zeros(()), **moments}
    if resumed:
        _restore(engine, optimizer, *resumed)
    return engine


def weights_of(engine: Any) -> dict[str, Tensor]:
    """Gather the network's fp32 weights, however ZeRO has divided them. Every rank must call this."""
    from deepspeed.utils import safe_get_full_fp32_param

    divided = engine.zero_optimization()
    return {
        name: (safe_get_full_fp32_param(weights) if divided else weights).detach().cpu()
        for name, weights in engine.module.network.named_parameters()
    }


def state_of(engine: Any) -> dict[str, Tensor]:
    """Gather the fp32 weights, and Adam's moments under "name:moment". Every rank must call this."""
    from deepspeed.utils import safe_get_full_optimizer_state

    state, divided = weights_of(engine), engine.zero_optimization()
    for name, weights in engine.module.network.named_parameters():
        for moment in _MOMENTS:
            values = (
                safe_get_full_optimizer_state(weights, moment) if divided else engine.optimizer.state[weights][moment]
            )
            state[f"{name}:{moment}"] = values.detach().cpu()
    return state


def _restore(engine: Any, optimizer: torch.optim.Optimizer, step: int, state: dict[str, Tensor]) -> None:
    from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state

    named = dict(engine.module.network.named_parameters())
    # ZeRO gives access to the moments only after a step.
    for _ in range(engine.gradient_accumulation_steps()):
        engine.backward(0 * torch.stack([weights.sum() for weights in named.values()]).sum())
        engine.step()
    for name, weights in named.items():
        weights.data.copy_(state[name])
        safe_set_full_fp32_param(weights, state[name])
        for moment in _MOMENTS:
            if engine.zero_optimization():
                safe_set_full_optimizer_state(weights, state[f"{name}:{moment}"], moment)
            else:
                optimizer.state[weights][moment].copy_(state[f"{name}:{moment}"])
    for moments in optimizer.state.values():
        moments["step"].fill_(step)
