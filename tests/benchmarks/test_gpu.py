"""`python -m benchmarks.gpu`, on a GPU if there is one, and else on the CPU."""

import json
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu import training
from benchmarks.gpu.__main__ import main

SMALL = ["--size", "tiny", "--batch", "2", "--rounds", "1"]


def modules_beyond(*names):
    """List the installed modules that `pip install NAMES` would not bring."""
    brought, waiting = {"nocrek"}, list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in brought:
            brought.add(name)
            try:
                needs = [Requirement(text) for text in requires(name) or []]
            except PackageNotFoundError:
                continue
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    homes = {module: set(map(canonicalize_name, own)) for module, own in packages_distributions().items()}
    # Some packages install a stray folder of the same name as ours.
    return [module for module, own in homes.items() if not own & brought and module != "benchmarks"]


@pytest.mark.slow
def test_it_needs_only_torch_transformers_and_scipy(tmp_path):
    blocked = modules_beyond("torch", "transformers", "scipy")
    assert {"PIL", "deepspeed", "inflect", "pyarrow", "ray"} <= set(blocked)
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked})); import benchmarks.speed.__main__; "
    command = [sys.executable, "-c", code + "runpy.run_module('benchmarks.gpu', run_name='__main__')", *SMALL]
    root, report = Path(__file__).parents[2], tmp_path / "report.json"
    done = subprocess.run([*command, "--report", report], capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stdout + done.stderr
    parts = json.loads(report.read_text())["parts"]
    passed = dict.fromkeys(["step", "bf16", "speed", "decoding", "scst", "encoder"], "passed")
    assert {name: part["status"] for name, part in parts.items()} == passed | {"zero": "skipped"}
    assert "DeepSpeed is not installed" in done.stdout


@pytest.mark.slow
def test_zero_trains_as_plain_adamw_does(tmp_path):
    assert main([*SMALL, "--only", "zero", "--report", str(tmp_path / "report.json")]) == 0
    part = json.loads((tmp_path / "report.json").read_text())["parts"]["zero"]
    assert (part["status"], sum(finding["limit"] is not None for finding in part["findings"])) == ("passed", 5)


def test_a_wrong_result_and_a_crash_are_reported_and_fail_the_run(tmp_path, monkeypatch, capsys):
    def crash(setup):
        raise RuntimeError("out of memory")

    right, seeds = training.made_up_photos, iter(range(99))
    monkeypatch.setattr(training, "made_up_photos", lambda count, device, seed=0: right(count, device, next(seeds)))
    monkeypatch.setattr(training, "bf16", crash)
    assert main([*SMALL, "--only", "bf16", "step", "--report", str(tmp_path / "report.json")]) == 1
    parts, printed = json.loads((tmp_path / "report.json").read_text())["parts"], capsys.readouterr().out
    assert [part["status"] for part in parts.values()] == ["failed", "failed"]
    assert "out of memory" in printed and "**failed** (at most 0.02)" in printed
