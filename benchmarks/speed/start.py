"""Time and peak memory of new processes, with files that are already downloaded."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.serving import make_store
from benchmarks.speed.timing import Comparison
from nocrek.captioning.pipeline import Pipeline

_MANY = 50_000
# A child of this process would count this one's memory as its own peak.
_MEASURED = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, "-m", "nocrek", *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

Run = tuple[Path | None, list[str]]
"""The checkout to run, or None for this one, and nocrek's arguments."""


def _run(checkout: Path | None, arguments: list[str]) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in gigabytes."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", _MEASURED, *arguments], cwd=checkout).split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9


def _in_turns(work: str, ours: Run, baseline: Run, rounds: int) -> Comparison:
    turns = [(_run(*ours), _run(*baseline)) for _ in range(rounds + 1)][1:]  # The first fills the caches.
    sides = list(zip(*turns, strict=True))
    own, other = (statistics.median(seconds for seconds, _ in side) for side in sides)
    peaks = (max(peak for _, peak in side) for side in sides)
    return Comparison(work, "s", own, other, dict(zip(("peak GB", "the baseline's"), peaks, strict=True)))


def compare(photo: Path, release: Path | None, rounds: int) -> Iterator[Comparison]:
    caption = ["caption", str(photo.absolute())]
    other: Run = (release, caption) if release else (None, ["--help"])
    yield _in_turns(f"Cold start, beside {release or '--help'}", (None, caption), other, rounds)
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (str(make_store(Path(scratch, str(size)), size)) for size in (0, _MANY))
        runs = [(None, [*caption, "--knowledge", store]) for store in (many, few)]
        found = _in_turns(f"With a store of {_MANY:,} entries, beside one of the default's", runs[0], runs[1], rounds)
        parts = Pipeline.open(knowledge=many, device="cpu").vocabulary().parts
        size = sum(tensor.nbytes for segment, _ in parts for tensor in vars(segment.keys).values())
        found.details["KiB of keys for each entry"] = size / 1024 / _MANY
    yield found
