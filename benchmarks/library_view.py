"""Times the page's library view on a large table, in Chromium and with a real `nocrek serve`.

    python -m benchmarks.library_view PHOTOS [--rows 50000]

The first rows are the photos of the folder PHOTOS. The others, and all names and vectors, are made up.
"""

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Page, sync_playwright

from nocrek import KnowledgeStore
from nocrek.common.storage import Location
from nocrek.library.index import SCALE, Index
from nocrek.library.journal import Journal
from nocrek.library.record import Record
from nocrek.library.table import work_folder, write_table
from nocrek.photos.files import photos_in
from nocrek.vision.spec import ExtractorSpec

NAMES = ("Luna", "Max", "Mia")
_FIRST_SCREEN = """() => {
    const seen = [...document.querySelectorAll("#library-grid img")].filter((image) => image.y < innerHeight);
    return seen.length && seen.every((image) => image.naturalWidth);
}"""
_SEARCH = """async (words) => {
    await new Promise((resolve) => setTimeout(resolve, 500)); // For the photos of the last search.
    document.querySelector("#library-search").value = words;
    const began = performance.now();
    document.querySelector("#library-find").click();
    const grid = document.querySelector("#library-grid");
    await new Promise((resolve) => new MutationObserver(resolve).observe(grid, { childList: true }));
    return performance.now() - began;
}"""


def write_library(photos: Path, table: Location, rows: int) -> None:
    """A quarter of the rows have a name, a quarter a candidate, and the rest a cat with no name."""
    files, records, draw = photos_in(photos.resolve()), [], np.random.default_rng(0)
    for row in range(rows):
        file = files[row] if row < len(files) else photos / f"{row}.jpg"
        sha256 = hashlib.sha256(file.read_bytes() if row < len(files) else bytes(file)).hexdigest()
        confidence = 0.55 + (0.45, -0.5)[row % 2] * row / rows
        thing = {"name": NAMES[row % 3], "id": "", "kind": "cat", "confidence": confidence, "box": [0.2, 0.2, 0.8, 0.9]}
        found = ({"detections": [thing]}, {"candidates": [thing]}, {"keywords": ["cat"]})[min(row % 4, 2)]
        records.append(Record(str(file), path=f"photos/{row}.jpg", sha256=sha256, caption="a cat on a bed", **found))
    write_table(table, records)
    Journal(work_folder(table), print).finish(records)
    vectors = (draw.standard_normal((rows, 768), np.float32) * SCALE / 768**0.5).astype(np.int16)
    by_content = {record.content: vector for record, vector in zip(records, vectors, strict=True)}
    Index.empty(ExtractorSpec(), "").write(work_folder(table), (), by_content)


def measure(page: Page, address: str) -> None:
    def timed(what: str, start: Callable[[], object], done: str) -> None:
        began = time.monotonic()
        start()
        page.wait_for_function(done, timeout=120_000)
        seconds = time.monotonic() - began
        print(f"| {what} | {seconds:.2f} | {len(Axe().run(page).response['violations'])} |", flush=True)

    print("| | Seconds | Findings of axe-core |\n|---|---|---|")
    for visit in ("first", "second"):
        timed(f"First screen with its photos, {visit} visit", lambda: page.goto(address), _FIRST_SCREEN)
    searches = [page.evaluate(_SEARCH, f"{number} children in a park") / 1000 for number in range(11)]
    print(f"| The first search by words | {searches[0]:.2f} | |")
    print(f"| The median of ten more | {np.median(searches[1:]):.2f} | |")
    timed("Close calls", lambda: page.click("[value=queue]"), "() => document.querySelector('#queue-photo img')?.width")
    timed("No name yet", lambda: page.click("[value=groups]"), "() => document.querySelector('#groups-pane *')")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--rows", type=int, default=50_000)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write_library(asked.photos, table := Location.parse(Path(scratch, "table.parquet")), asked.rows)
        store = KnowledgeStore.create(Path(scratch, "store"))
        for name in NAMES:
            store.add(name, definition="a cat")
        options = ["--port", "0", "--knowledge", store.uri, "--library", table.uri]
        with subprocess.Popen([sys.executable, "-m", "nocrek", "serve", *options], stdout=subprocess.PIPE) as server:
            try:
                address = next(line for line in server.stdout or () if line.startswith(b"Serving on")).split()[2]
                quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
                measure(browser.new_page(), address.decode())
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
