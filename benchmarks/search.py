"""Measures `nocrek find`: how often a human caption finds its photo, and the time in a large library.

python -m benchmarks.search flickr8k --work /tmp/search

The test photos are captioned into `--work` once. The large library repeats their rows and vectors under new digests.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.library import measure
from nocrek.common.storage import Location
from nocrek.library.index import Index
from nocrek.library.search import Library
from nocrek.library.table import work_folder


def recall(table: Path, queries: dict[str, str]) -> None:
    library, ranks = Library(table), []
    for path, caption in queries.items():
        ranks.append([found.path for found in library.find(caption, limit=len(library))].index(path))
    print(json.dumps({f"top {top}": np.mean(np.array(ranks) < top).round(3) for top in (1, 5, 10)}), flush=True)


def enlarge(table: Path, target: Path, size: int) -> None:
    index, rows = Index.read(work_folder(Location.parse(table))), pq.read_table(table)
    vectors = dict(zip(index.contents.to_pylist(), index.vectors, strict=True))
    rows, digests = rows.take(np.arange(size) % len(rows)), [f"{number:064x}" for number in range(size)]
    repeated = {new: vectors[old] for new, old in zip(digests, rows["sha256"].to_pylist(), strict=True)}
    Index.empty(index.extractor, index.folder).write(work_folder(Location.parse(target)), [], repeated)
    rows = rows.set_column(0, "path", pa.array(f"photos/{number}.jpg" for number in range(size)))
    pq.write_table(rows.set_column(1, "sha256", pa.array(digests)), target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--only-time", action="store_true", help="after an earlier run into the same folder")
    options = parser.parse_args()
    table, large = options.work / "flickr8k.parquet", options.work / "large.parquet"
    if not options.only_time:
        coco = json.loads((options.flickr8k / "captions_test.json").read_text(encoding="utf-8"))
        paths = {image["id"]: str(options.flickr8k / "images" / image["file_name"]) for image in coco["images"]}
        measure("caption", ["caption", *paths.values(), "--output", table])
        # Each photo's first caption.
        recall(table, {paths[note["image_id"]]: note["caption"] for note in reversed(coco["annotations"])})
    enlarge(table, large, options.rows)
    for query in (["a birthday cake"], ["a dog on a beach"], ["--name", "Luna"]):
        measure(f"find {' '.join(query)}", ["find", *query, "--in", large])
    library, seconds = Library(large), []
    for number in range(11):
        started = time.monotonic(), time.process_time()
        library.find(f"{number} children in a park")
        seconds.append((time.monotonic() - started[0], time.process_time() - started[1]))
    wall, cpu = np.median(seconds, axis=0)
    print(f"A search in an open library takes {wall:.2f} s, and {cpu:.2f} CPU seconds")


if __name__ == "__main__":
    main()
