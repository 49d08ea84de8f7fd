"""The wheel, and the lock file that nodes, CI and ./run install from."""

import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_the_lock_file_meets_every_requirement():
    lines = [line for line in (ROOT / "cluster/constraints.txt").read_text().splitlines() if not line.startswith("#")]
    pins = {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [text for texts in project["optional-dependencies"].values() for text in texts]
    needs = {
        canonicalize_name(need.name): need.specifier for need in map(Requirement, project["dependencies"] + extras)
    }
    del needs["nocrek"]
    assert [name for name, allowed in needs.items() if name not in pins or pins[name] not in allowed] == []


def test_the_wheel_finds_its_sweeps_by_name(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "installed")
    code = "from nocrek.training.sweeps.definition import find_sweep; print(find_sweep('finetune'))"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "installed")}, "text": True}
    found = subprocess.check_output([sys.executable, "-c", code], **options)
    assert Path(found.strip()) == tmp_path / "installed/nocrek/tuning/finetune.yaml"
