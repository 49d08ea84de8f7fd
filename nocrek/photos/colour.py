"""Turns deep, wide-gamut and HDR values into 8-bit sRGB."""

import io
import re
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

Cicp = tuple[int, int]
"""The codes of the colour primaries and of the transfer function, from ITU-T H.273."""

_PQ, _HLG = 16, 18
_PAPER_WHITE = 203
"""The cd/m² at which an HDR picture shows white paper (ITU-R BT.2408)."""
_KNEE = 0.75
_TO_SRGB = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}
_ICC_CICP = re.compile(rb"cicp\0{4}(.)(.)", re.DOTALL)
_PROBE = Image.fromarray(np.array([list(product((70, 130, 190), repeat=3))], np.uint8))
_VISIBLE_SHIFT = 14
"""A profile that moves the probe's values by less, on average, is left out. Display P3 and Adobe RGB are such."""


def eight_bit(values: np.ndarray) -> np.ndarray:
    """Scale integers or floats to bytes. White is the usual full scale that they come nearest to."""
    if values.dtype == np.uint8:
        return values
    floats = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    is_float, sample = values.dtype.kind == "f", floats.reshape(-1)[:: 1 + floats.size // 10**6]
    # A float's highlights may lie far above white. An empty background says nothing about the scale.
    low, middle, high = np.percentile(sample[sample != 0] if sample.any() else sample, (1, 50, 99 if is_float else 100))
    scales = (2**bits - 1 for bits in (8, 10, 12, 14, 16))
    white = 1 if is_float and middle <= 1 and high < 32 else next((top for top in scales if high <= top * 1.1), high)
    black, white = (low, max(high, low + 1e-6)) if low < -0.1 * white else (0, white)
    floats -= black
    floats *= 255 / (white - black)
    return np.asarray(floats.round(out=floats).clip(0, 255, out=floats), np.uint8)


def to_srgb(image: Image.Image, profile: bytes, cicp: Cicp | None) -> Image.Image:
    """Convert a grey, RGB or CMYK image by its ICC profile, or tone-map it if it is HDR."""
    if not cicp and (tag := _ICC_CICP.search(profile)):
        cicp = tag[1][0], tag[2][0]
    if cicp and cicp[1] in (_PQ, _HLG):
        return _tone_mapped(image.convert("RGB"), cicp)
    transform = _transform(profile, image.mode) if profile and image.mode in ("RGB", "CMYK") else None
    return transform.apply(image) if transform else image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is broken, or so near to sRGB that applying it would only cost time."""
    try:
        source, flags = io.BytesIO(profile), ImageCms.Flags.NOCACHE  # Threads share the transform.
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except ImageCms.PyCMSError:
        return None
    shift = np.abs(np.asarray(transform.apply(_PROBE.convert(mode)), float) - np.asarray(_PROBE)).mean()
    return transform if shift > _VISIBLE_SHIFT else None


def _tone_mapped(image: Image.Image, cicp: Cicp) -> Image.Image:
    """Show paper white as white, and fold what is brighter into the top of the range. The curves are BT.2100's."""
    signal, codes = np.linspace(0, 1, 256, dtype=np.float32), np.asarray(image)
    if cicp[1] == _PQ:
        power = signal ** (1 / 78.84375)
        light = (10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.15930176))[codes]
    else:
        scene = np.where(signal < 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = 1000 * scene[codes] * (scene[codes] @ np.array([[0.2627], [0.678], [0.0593]], np.float32)) ** 0.2
    light = (light @ np.array(_TO_SRGB.get(cicp[0], np.eye(3)), np.float32).T).clip(0) / _PAPER_WHITE
    peak = light.max(-1, keepdims=True).clip(_KNEE)
    over = (peak - _KNEE) / (1 - _KNEE)
    headroom = max(1, np.percentile(over, 99))
    light *= (_KNEE + (1 - _KNEE) * (over * (1 + over / headroom**2) / (1 + over)).clip(0, 1)) / peak
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((encoded * 255).round().clip(0, 255).astype(np.uint8))
