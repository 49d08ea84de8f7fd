"""Measures each ratio side by side, and prints a table. Without --data, only the step and decoding are run."""

import argparse
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.speed import decoding, step
from benchmarks.speed.timing import Comparison
from benchmarks.synthetic import SIZES
from benchmarks.tables import hardware, table
from nocrek.common.hardware import pick_device

_LIGHT = ("step", "decoding")
_PARTS = (*_LIGHT, "reward", "pipeline", "photos", "keys", "start", "workloads")


def _compare(part: str, options: argparse.Namespace) -> Iterator[Comparison]:
    device = pick_device(options.device)
    if part == "step":
        return step.compare(options.size, device, options.batch, options.compile, options.rounds)
    if part == "decoding":
        return decoding.compare(device, options.batch or 32, options.rounds)
    measure = import_module(f"benchmarks.speed.{part}").compare  # Only now, since the light parts need fewer libraries.
    if part == "keys":
        return iter(measure(options.rounds))
    if part == "workloads":
        return iter(measure(options.images.parents[1]))
    if part == "start":
        return iter(measure(min(options.images.rglob("*.jpg")), options.release, options.rounds))
    from nocrek.common.storage import Location
    from nocrek.data.shards import Split

    split = Split.open(Location.parse(options.data), options.split if part == "photos" else "train")
    rest: dict[str, Any] = {"reward": [options.rounds], "pipeline": [device], "photos": [options.images, options.peer]}
    return iter(measure(split, *rest[part]))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def _listed(values: Mapping[str, float]) -> str:
    return "; ".join(f"{name} {_number(value)}" for name, value in values.items())


def _row(it: Comparison) -> list[str]:
    numbers = map(_number, (it.ours, it.baseline, it.ratio))
    return [f"{it.work}, {it.unit}", *numbers, _listed(it.details)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_PARTS)
    parser.add_argument("--data", help="shards with train and test splits, prepared with --held-out coco")
    parser.add_argument("--images", type=Path, help="DATA/coco-mini/images; workloads reads DATA/cats and DATA/things")
    parser.add_argument("--split", default="test", help="whose photos are captioned (default: test)")
    parser.add_argument("--peer", type=int, default=160, metavar="N", help="photos for SmolVLM (default: 160)")
    parser.add_argument("--release", type=Path, metavar="CHECKOUT", help="another version, for its cold start")
    parser.add_argument("--size", choices=SIZES, default="minilm", help="the transformer of the training step")
    parser.add_argument("--batch", type=int, help="photos (default: 16 a step, or 128 on a GPU; 32 a search)")
    parser.add_argument("--compile", action="store_true", help="use torch.compile in our training step")
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results and the hardware here too")
    options = parser.parse_args()
    parts = options.only or (_PARTS if options.data else _LIGHT)
    if not options.data and {"reward", "pipeline", "photos"} & set(parts):
        parser.error("reward, pipeline and photos need --data")
    if not options.images and {"photos", "start", "workloads"} & set(parts):
        parser.error("photos, start and workloads need --images")
    found = [it for part in parts for it in _compare(part, options)]
    print(f"{hardware()}\n")
    table(["Work", "nocrek", "Baseline", "Ratio", "Also"], map(_row, found))
    if options.json:
        rows = [asdict(it) | {"ratio": it.ratio} for it in found]
        options.json.write_text(json.dumps({"hardware": hardware(), "comparisons": rows}, indent=1))


if __name__ == "__main__":
    main()
