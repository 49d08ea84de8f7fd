"""Which device and precision to compute with."""

import torch

from nocrek.errors import NocrekError, reason


def pick_device(name: str | None = None) -> torch.device:
    """The named device, or a GPU if there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise NocrekError(f"device {name!r} can't be used: {reason(error)}") from error


def has_bf16(device: torch.device) -> bool:
    """In hardware. Where it is emulated it can be 100 times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def trains_in_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and has_bf16(device)


def usable_cores() -> int:
    """Torch's count: physical cores within this process's affinity, or OMP_NUM_THREADS."""
    return torch.get_num_threads()
