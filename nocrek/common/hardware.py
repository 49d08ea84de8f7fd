"""Which device and precision to compute with."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from nocrek.errors import NocrekError, reason

T = TypeVar("T")
R = TypeVar("R")


def hide_gpus() -> None:
    """Keep this process, and those that it starts, off the GPUs."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _has_cuda() -> bool:
    # Torch remembers its first answer, which may be from before `hide_gpus`.
    return os.environ.get("CUDA_VISIBLE_DEVICES") != "" and torch.cuda.is_available()


def usable_gpus() -> int:
    """Count the CUDA GPUs that torch can use. With a driver that is too old, `device_count` alone still counts them."""
    return torch.cuda.device_count() if _has_cuda() else 0


def cuda_works(device: torch.device) -> bool:
    """Run one kernel there. Torch calls a GPU available even if this build has no code for it."""
    try:
        return _has_cuda() and bool(torch.ones(1, device=device).item())
    except RuntimeError:
        return False


def pick_device(name: str | None = None) -> torch.device:
    """Return the named device, or else a GPU if torch can use one."""
    if name is None:
        return torch.device("cuda" if cuda_works(torch.device("cuda")) else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise NocrekError(f"device {name!r} can't be used: {reason(error)}") from error


def has_bf16(device: torch.device) -> bool:
    """Whether the device has bf16 in hardware. Emulated, it can be 100 times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def trains_in_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and has_bf16(device)


def usable_cores() -> int:
    """Count the cores as torch does: physical cores within this process's affinity, or OMP_NUM_THREADS."""
    return torch.get_num_threads()


def use_threads(count: int) -> None:
    """Set how many cores torch takes for the calling thread's work."""
    torch.get_num_threads()  # Torch sets up each thread on first use, which would undo the next line.
    torch.set_num_threads(count)


def map_on_cores(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call `work` on each item. If there are enough, each gets one core, which is faster than all cores on each."""
    if not 1 < (cores := usable_cores()) <= len(items):
        return list(map(work, items))
    try:
        with ThreadPoolExecutor(cores, initializer=use_threads, initargs=(1,)) as pool:
            return list(pool.map(work, items))
    finally:
        use_threads(cores)  # A new thread starts with the count that any thread set last.
