"""Time and peak memory of new processes, with files that are already downloaded."""

import statistics
import subprocess
import sys
from pathlib import Path

# A child of this process would count this one's memory as its own peak.
_MEASURED = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, "-m", "nocrek", *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _run(*arguments: str) -> tuple[float, float]:
    """Run a nocrek command. Returns its seconds and its peak memory in gigabytes."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", _MEASURED, *arguments]).split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9


def measure(photo: Path, rounds: int) -> dict[str, float]:
    _run("caption", str(photo))
    runs = [_run("caption", str(photo)) for _ in range(rounds)]
    return {
        "nocrek --help, s": statistics.median(_run("--help")[0] for _ in range(rounds)),
        "one photo, s": statistics.median(seconds for seconds, _ in runs),
        "one photo, peak GB": max(peak for _, peak in runs),
    }
