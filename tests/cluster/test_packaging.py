"""The wheel, and the lock file that nodes, CI and ./run install from."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from mock_hub import TOKEN, MockHub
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


SCRIPT = """
import json, sys
import nocrek

photos, siglip, bert, start, words = sys.argv[1:]
shards = nocrek.prepare(photos, "shards", extractor=siglip).output
settings = {"start": start, "knowledge": words, "model.checkpoint": bert, "optim.epochs": 1, "device": "cpu"}
tuned = nocrek.finetune(shards, "tuned", **settings)
settings["start"] = tuned.model
sweep = nocrek.tune("finetune", data=shards, output="sweep", trials=2, concurrent=2, **settings)
scores = nocrek.evaluate(data=shards, split="val", model=sweep.model, knowledge=words)
nocrek.push(sweep.model, "me/shapes")
captioners = [nocrek.Captioner(model, words) for model in (sweep.model, "me/shapes")]
captions = [[captioner.caption(f"{photos}/00{n}.png").caption for n in range(4)] for captioner in captioners]
print(json.dumps([nocrek.__file__, [trial.state for trial in sweep.trials], scores["photos"], *captions]))
"""


@pytest.mark.slow
def test_one_script_goes_from_photos_to_the_hub_with_the_installed_wheel(
    shapes, tiny_checkpoints, tiny_model, tiny_settings, tmp_path
):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "installed")
    words = dict(setting.split("=") for setting in tiny_settings)["knowledge"]
    with MockHub() as hub:
        variables = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
        variables |= {"HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONPATH": f"{site}{os.pathsep}{ROOT / 'tests/startup'}"}
        (site / "java").symlink_to(shutil.which("false"))  # METEOR would take ten seconds to start.
        variables["PATH"] = f"{site}{os.pathsep}{os.environ['PATH']}"
        command = [sys.executable, "-c", SCRIPT, shapes, *tiny_checkpoints, tiny_model, words]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    source, states, scored, local, from_hub = json.loads(done.stdout.splitlines()[-1])
    assert (Path(source).is_relative_to(site), states, scored) == (True, ["finished"] * 2, 40)
    assert local == from_hub and all(local)
    assert "weights.safetensors" in [file for *_, file in hub.downloads]
