"""Checks the CUDA path against the CPU, times it, and writes a report. Ends with status 1 if a part fails."""

import argparse
import json
import sys
import time
import traceback
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu.findings import Setup, Skipped
from benchmarks.synthetic import SIZES
from benchmarks.tables import hardware, table
from nocrek.common.hardware import pick_device, usable_gpus
from nocrek.errors import NocrekError

# Each part is the function of its name in that module.
_PARTS = {
    "step": "training",
    "bf16": "training",
    "speed": "training",
    "decoding": "inference",
    "scst": "training",
    "encoder": "inference",
    "zero": "zero",
}


def _run(part: str, setup: Setup) -> dict[str, Any]:
    """Run one part. An exception goes into the report, and the other parts still run."""
    findings, note, started = [], "", time.perf_counter()
    if on_gpu := setup.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    try:
        for finding in getattr(import_module(f"benchmarks.gpu.{_PARTS[part]}"), part)(setup):
            findings.append(asdict(finding) | {"passed": finding.passed})
        status = "passed" if all(finding["passed"] for finding in findings) else "failed"
        if on_gpu and part != "zero":
            peak = torch.cuda.max_memory_allocated() / 1e9
            findings.append({"name": "peak GB on the GPU", "value": peak, "limit": None, "passed": True})
            torch.cuda.empty_cache()
    except Skipped as cause:
        status, note = "skipped", str(cause)
    except Exception:
        status, note = "failed", traceback.format_exc()
    return {"status": status, "seconds": time.perf_counter() - started, "findings": findings, "note": note}


def _row(part: str, finding: dict[str, Any]) -> list[str]:
    value, limit = finding["value"], finding["limit"]
    verdict = "" if limit is None else f"{'passed' if finding['passed'] else '**failed**'} (at most {limit:g})"
    return [part, finding["name"], f"{value:,.0f}" if value >= 1000 else f"{value:.3g}", verdict]


def _print(report: dict[str, Any]) -> None:
    parts = report["parts"]
    print(f"{report['hardware']}; run on {report['setup']['device']}\n")
    table(["Part", "Measure", "Value", "Check"], (_row(name, it) for name in parts for it in parts[name]["findings"]))
    for name, part in parts.items():
        if part["note"]:
            print(f"{name} {part['status']}:\n```\n{part['note'].strip()}\n```\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.json"), help="default: gpu-report.json")
    parser.add_argument("--device", help="default: a GPU if there is one")
    parser.add_argument("--only", nargs="+", choices=_PARTS)
    parser.add_argument("--size", choices=SIZES, help="the transformers' (default: bert-base, or tiny on a CPU)")
    parser.add_argument("--batch", type=int, help="photos in a timed step (default: 32, or 2 on a CPU)")
    parser.add_argument("--workers", type=int, help="for ZeRO (default: one for each GPU)")
    parser.add_argument("--encoder", metavar="CHECKPOINT", help="a SigLIP for 224 px (default: random weights)")
    parser.add_argument("--rounds", type=int, default=5, help="of each timing (default: 5)")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if any(count is not None and count < 1 for count in (options.batch, options.workers, options.rounds)):
        parser.error("--batch, --workers and --rounds must be at least 1")
    try:
        device = pick_device(options.device)
    except NocrekError as error:
        parser.error(str(error))
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        size, batch, workers = "bert-base", 32, usable_gpus()
    else:
        print(f"This run is on the {device.type.upper()}, so it shows nothing about a GPU.", file=sys.stderr)
        size, batch, workers = "tiny", 2, 1
    chosen = options.size or size, options.batch or batch, options.rounds, options.workers or workers
    setup, parts = Setup(device, *chosen, options.encoder), dict[str, Any]()
    report = {"hardware": hardware(), "cuda": torch.version.cuda, "setup": asdict(setup), "parts": parts}
    options.report.parent.mkdir(parents=True, exist_ok=True)
    for part in options.only or _PARTS:
        parts[part] = _run(part, setup)
        print(f"{part}: {parts[part]['status']} in {parts[part]['seconds']:.0f} s", file=sys.stderr, flush=True)
        options.report.write_text(json.dumps(report, indent=1, default=str))  # After each part, in case the next hangs.
    _print(report)
    return int(any(part["status"] == "failed" for part in parts.values()))


if __name__ == "__main__":
    sys.exit(main())
