"""Runs `nocrek caption --output` over a folder, kills it twice on the way, and compares it with plain `caption`.

python -m benchmarks.library coco-mini/images

Each figure is of a whole process, from its start. CPU seconds stay comparable on a machine that has other work.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from nocrek import KnowledgeStore
from nocrek.library.job import BATCH
from nocrek.photos.files import photos_in


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: int


def measure(name: str, arguments: list[object], journal: Path | None = None, batches: int = 0) -> Cost:
    """Run nocrek, and print what it cost. With `journal`, kill it once that folder holds so many batches."""
    command, started = [sys.executable, "-m", "nocrek", *map(str, arguments)], time.monotonic()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    process = os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet)
    while not (ended := os.wait4(process, os.WNOHANG if journal else 0))[0]:
        time.sleep(1)
        if journal and len(list(journal.glob("*.parquet"))) >= batches:
            os.kill(process, signal.SIGKILL)
            journal = None
    _, status, usage = ended
    if os.waitstatus_to_exitcode(status) != (-signal.SIGKILL if batches else 0):
        raise SystemExit(f"{name}: ended with the status {os.waitstatus_to_exitcode(status)}")
    cpu = usage.ru_utime + usage.ru_stime
    cost = Cost(round(time.monotonic() - started, 1), round(cpu, 1), usage.ru_maxrss >> 10)
    print(json.dumps({"run": name, **cost._asdict()}), flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sample", type=int, default=500, help="photos for the comparison with plain caption")
    parser.add_argument("--model", help="default: the starter")
    options = parser.parse_args()
    photos = photos_in(options.photos)
    sample = photos[:: max(1, len(photos) // options.sample)][: options.sample]
    with tempfile.TemporaryDirectory() as folder:
        words, output = Path(folder, "words"), Path(folder, "out.parquet")
        store = KnowledgeStore.create(words)
        caption: list[object] = ["caption", "--knowledge", words]
        caption += ["--model", options.model] if options.model else []
        measure("one photo, to fill the caches", [*caption, photos[0]])
        plain = measure(f"plain, {len(sample)} photos", [*caption, *sample])
        small = measure(f"--output, {len(sample)} photos", [*caption, *sample, "--output", Path(folder, "few.parquet")])

        whole, journal = [*caption, options.photos, "--output", output], Path(f"{output}.nocrek/journal")
        # Early kills leave a long last run, whose memory shows any growth.
        kills = [max(share, len(photos) // BATCH * share // 20) for share in (1, 3)]
        parts = [measure(f"all, killed after {batches} batches", whole, journal, batches) for batches in kills]
        parts.append(measure("all, to the end", whole))
        rows = pq.read_table(output).to_pylist()
        if [row["path"] for row in rows if row["caption"]] != list(map(str, photos)):
            raise SystemExit("the table does not have one captioned row for each photo")
        measure("all, with nothing new", whole)

        version = store.add("Roadrunner RX-7", definition="a red sports car")
        measure("one photo, to embed the new word", [*caption, photos[0]])
        again = measure("all, after a new word", whole)
        if set(pq.read_table(output)["knowledge_version"].to_pylist()) != {version}:
            raise SystemExit("some rows kept the old version of the knowledge")
        kept = sum(file.stat().st_size for file in journal.parent.rglob("*.parquet"))
    print(f"{len(rows)} photos, each with one row; the work folder takes {kept / len(rows) / 1000:.1f} kB a photo")
    for place, unit in enumerate(("wall", "CPU")):
        rate, gain = plain[place] / small[place], sum(part[place] for part in parts) / again[place]
        print(f"By {unit} time: {rate:.0%} of plain caption's rate; a run after a new word is {gain:.1f} times as fast")


if __name__ == "__main__":
    main()
