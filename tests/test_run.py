"""Which build of torch `./run install` asks for, with stand-ins for pip, uv and nvidia-smi."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("gpu", "offered_by", "index", "expected"),
    [
        (True, "+cpu", "", []),
        (False, "+cpu", "", ["own"]),
        (False, "pytorch.org", "", ["own", "pytorch"]),
        (False, "nobody", "", ["own", "pytorch"]),
        (False, "pytorch.org", "file:///mirror", ["own"]),
    ],
)
def test_without_a_gpu_the_cpu_build_is_asked_for_first(tmp_path, gpu, offered_by, index, expected):
    for name in ("run", "pyproject.toml", "cluster/constraints.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    pip = f'echo "$*" >>asked; case "$*" in *{offered_by}*) ;; *+cpu*) exit 1 ;; esac'
    scripts = {"pip": pip, "nvidia-smi": f"exit {int(not gpu)}", "uname": "echo Linux", "uv": "", "minio": ""}
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    subprocess.run(
        [tmp_path / "run", "install"], env={"PATH": f"{programs}:/usr/bin:/bin", "PIP_INDEX_URL": index}, check=True
    )
    asked = (tmp_path / "asked").read_text().splitlines()
    assert ["pytorch" if "pytorch.org" in line else "own" for line in asked if "+cpu" in line] == expected
    assert asked[-1].endswith("torch uv")
    assert (tmp_path / ".venv/installed.txt").exists()
