"""Measures the memory of `nocrek knowledge import` on shop exports of two sizes, and kills one import on its way.

python -m benchmarks.catalogue [--model MODEL]
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from nocrek import KnowledgeStore
from nocrek.knowledge.entry_table import EntryTable

_PHOTOS, _SIDE = 3, 64


def write_shop(folder: Path, products: int) -> list[str]:
    """Write a Shopify export, and its photos of noise. Returns both paths."""
    (folder / "files").mkdir(parents=True)
    noise = random.Random(0)
    with (folder / "products.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["Handle", "Title", "Body (HTML)", "Type", "Variant SKU", "Image Src"])
        for number in range(products):
            for place in range(_PHOTOS):
                name = f"{number}-{place}.jpg"
                Image.frombytes("RGB", (_SIDE, _SIDE), noise.randbytes(3 * _SIDE**2)).save(folder / "files" / name)
                texts = [f"Mug {number}", f"<p>Mug number {number}. {'It is tall. ' * 40}</p>", "Mugs", f"M{number}"]
                table.writerow([f"mug-{number}", *([""] * 4 if place else texts), f"https://shop.test/{name}?v=1"])
    return [str(folder / "products.csv"), str(folder / "files")]


def finish(command: list[str]) -> str:
    """Run an import to its end, and describe what it used."""
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{usage.ru_maxrss >> 10} MB at most, {usage.ru_utime + usage.ru_stime:.0f} CPU seconds"


def kill_when(command: list[str], folder: Path, files: int) -> None:
    """Run an import, and send it SIGKILL once a folder of the store has so many files."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while sum(1 for _ in folder.glob("*/[!.]*")) < files:
            assert process.poll() is None, "the import ended before it could be killed"
            time.sleep(0.1)
        process.kill()


def contents(store: Path) -> str:
    """Count the entries and their photos, each of which is checked against its digest."""
    counts = [len(photos) for _, photos in EntryTable(store).latest().with_photos()]
    return f"{len(counts)} entries, {sum(counts)} photos"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="default: the starter")
    parser.add_argument("--products", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for products in (options.products // 10, options.products):
            folder = Path(temporary, str(products))
            paths, store = write_shop(folder, products), folder / "store"
            command = [sys.executable, "-m", "nocrek", "knowledge", "import", *paths, "--knowledge", str(store)]
            command += ["--model", options.model] if options.model else []
            KnowledgeStore.create(store, empty=True)
            print(f"{products} products: {finish(command)}; {contents(store)}", flush=True)
        store.rename(folder / "first store")
        KnowledgeStore.create(store, empty=True)
        for part, files in (("_keys", 10), ("_photos", products)):
            kill_when(command, store / part, files)
            print(f"Killed while it wrote {part}: {contents(store)}", flush=True)
        print(f"Run again: {finish(command)}; {contents(store)}")


if __name__ == "__main__":
    main()
