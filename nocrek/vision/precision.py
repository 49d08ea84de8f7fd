"""Chooses the precision of the image encoder: fp32, bf16 or int8."""

import os

import torch

from nocrek.common.hardware import has_bf16
from nocrek.errors import NocrekError
from nocrek.vision.spec import ExtractorSpec

VARIABLE = "NOCREK_ENCODER"
_CHOICES = ("auto", "fp32", "bf16", "int8")


def asked_precision(default: str) -> str:
    asked = os.environ.get(VARIABLE) or default
    if asked not in _CHOICES:
        raise NocrekError(f"{VARIABLE} is {asked!r}; use one of {', '.join(_CHOICES)}")
    return asked


def chosen_precision(asked: str, spec: ExtractorSpec, device: torch.device) -> str:
    calibrated = spec.checkpoint == ExtractorSpec.checkpoint and device.type == "cpu"
    if asked == "int8" and not calibrated:
        raise NocrekError(f"{VARIABLE}=int8 is for {ExtractorSpec.checkpoint} on a CPU; use auto")
    if asked != "auto":
        return asked
    if calibrated:  # With AMX too, int8 is twice as fast as bf16.
        return "int8"
    return "bf16" if has_bf16(device) else "fp32"
