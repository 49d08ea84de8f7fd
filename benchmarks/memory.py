"""Peak memory of a whole epoch of `nocrek train`, with a split's rows once and ten times. Linux only."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.tables import hardware, table
from nocrek.common.storage import Location
from nocrek.data.shards import Split

# A small model makes the epoch short, and leaves more of the memory to the data.
_SETTINGS = ("optim.epochs=1", "optim.batch_size=64", "model.layers=1", "loss.captions_per_photo=1", "val_split=null")


def _repeat(split: Split, times: int, folder: Path) -> None:
    folder.mkdir(parents=True)
    shards = {f"{copy}-{name}": rows for copy in range(times) for name, rows in split.manifest.shards.items()}
    for name in shards:
        (folder / name).symlink_to((split.folder / name.partition("-")[2]).path)
    replace(split.manifest, shards=shards).write(Location.parse(folder))


def _peak(data: Path) -> float:
    """Measure a run's peak memory in MB: all its processes and Ray's object store, with shared pages counted once."""
    command = [sys.executable, "-m", "nocrek", "train", "open", f"data={data}", f"output={data / 'run'}", *_SETTINGS]
    peak = 0
    with subprocess.Popen(command, stdout=sys.stderr) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                root = psutil.Process(driver.pid)
                peak = max(peak, sum(it.memory_full_info().pss for it in (root, *root.children(recursive=True))))
            time.sleep(1)
    if driver.returncode:
        raise SystemExit("training failed")
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="SigLIP shards on disk")
    split = Split.open(Location.parse(parser.parse_args().data), "train")
    rows = []
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            _repeat(split, times, Path(scratch, "train"))
            rows.append([times * len(split), _peak(Path(scratch))])
    print(f"{hardware()}\n")
    table(["Photos", "Peak MB"], rows)


if __name__ == "__main__":
    main()
