"""The objective inside DeepSpeed."""

import os
from typing import Any

import torch

from nocrek.hardware import trains_in_bf16
from nocrek.training.initial import PRETRAINED
from nocrek.training.recipe import Recipe


def deepspeed_config(recipe: Recipe, bf16: bool) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": recipe.micro_batch,
        "gradient_accumulation_steps": recipe.optim.accumulation,
        "gradient_clipping": recipe.optim.clip,
        "bf16": {"enabled": bf16},
        # The default buckets are 2 GB each, far more than these models' gradients.
        "zero_optimization": {"stage": recipe.zero, "reduce_bucket_size": 2**25, "allgather_bucket_size": 2**25},
        "zero_allow_untested_optimizer": True,
        "steps_per_print": 2**31,
        # Workers share no disk: each must write all that it needs into its own checkpoint folder.
        "checkpoint": {"use_node_local_storage": True},
    }


def _optimizer(objective: torch.nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
    for name, weights in objective.get_submodule("network").named_parameters():
        rate = recipe.optim.lr if name.startswith(PRETRAINED) else recipe.optim.new_lr
        groups.setdefault((rate, recipe.optim.weight_decay if weights.dim() > 1 else 0.0), []).append(weights)
    settings = [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.98), eps=1e-6, fused=True)


def start_engine(objective: torch.nn.Module, recipe: Recipe, steps: int, device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type  # Read on import.
    import deepspeed

    # This optional CPU op takes over a minute to compile and needs g++.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    bf16 = trains_in_bf16(device) if recipe.precision == "auto" else recipe.precision == "bf16"
    optimizer = _optimizer(objective.to(device), recipe)
    warmup = max(1.0, recipe.optim.warmup * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, 1.0, (steps - step) / max(1.0, steps - warmup))
    )
    engine, *_ = deepspeed.initialize(
        model=objective, optimizer=optimizer, lr_scheduler=schedule, config=deepspeed_config(recipe, bf16)
    )
    return engine
