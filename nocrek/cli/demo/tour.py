"""Runs the commands that a new user would type, and shows each."""

import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from nocrek.cli.demo.serving import teach_the_server
from nocrek.cli.demo.shapes import draw_shapes, write_vocabulary
from nocrek.common.storage import Location
from nocrek.errors import NocrekError

_SAMPLES = {
    "astronaut.png": "photos/astronaut.png",
    "chelsea.png": "photos/cat.png",
    "coffee.png": "photos/coffee.png",
    "motorcycle_right.png": "photos/motorcycle.png",
    "motorcycle_left.png": "example.png",
}
_TEACHING = """
# The starter model, with its default vocabulary
knowledge init --knowledge words
caption photos --knowledge words
# One word is added by its definition, and one by a second view of the motorcycle. Nothing is trained.
knowledge add astronaut --definition 'a person in a space suit who flies to orbit' --knowledge words
knowledge add 'Roadrunner RX-7' --photo example.png --knowledge words
caption photos --knowledge words
"""
_TRAINING = """
# A new model learns from drawn shapes, on two DeepSpeed workers. No training caption says "star".
knowledge init --empty --knowledge shape-words
knowledge import shape-words.csv --knowledge shape-words
prepare shapes --held-out star --knowledge shape-words --output shards
train tiny data=shards knowledge=shape-words output=run workers=2 zero=1 device=cpu
evaluate --model run --knowledge shape-words --data shards --split val
caption shapes/080.png shapes/119.png --model run --knowledge shape-words
"""


def run_tour(output: str | None) -> None:
    skimage = find_spec("skimage")
    if skimage is None or skimage.origin is None:
        raise NocrekError("the demo's photos come with scikit-image; run `pip install scikit-image`")
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="nocrek-demo-") as scratch:
        folder = Path(output or scratch).resolve()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise NocrekError(f"{folder}: already holds files; choose another --output")
        Location.parse(folder).check_writable()
        (folder / "photos").mkdir()
        for sample, target in _SAMPLES.items():
            shutil.copyfile(Path(skimage.origin).with_name("data") / sample, folder / target)
        draw_shapes(folder / "shapes")
        write_vocabulary(folder / "shape-words.csv")
        for line in filter(None, (_TEACHING + _TRAINING).splitlines()):
            print(f"\n{line}" if line.startswith("#") else f"$ nocrek {line}", flush=True)
            command = [sys.executable, "-m", "nocrek", *shlex.split(line, comments=True)]
            if not line.startswith("#") and subprocess.run(command, cwd=folder).returncode:
                raise NocrekError("the demo stopped at the command above")
        teach_the_server(folder)
    print(f"\nThe demo took {time.monotonic() - started:.0f} seconds.")
