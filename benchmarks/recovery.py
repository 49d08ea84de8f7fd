"""Kills each process of a server in turn, and prints how long requests wait. Also prints the processes' memory."""

import argparse
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests

from benchmarks.serving import serving, timed
from benchmarks.tables import hardware, table

_DEPLOYMENTS = {"Knowledge": "The knowledge actor", "Captioning": "The only replica"}
_SETTLE_SECONDS = 5


def process_of(deployment: str) -> psutil.Process:
    family = psutil.Process().children(recursive=True)
    alive = [it for it in family if it.status() != psutil.STATUS_ZOMBIE]
    (found,) = [it for it in alive if f"ServeReplica:nocrek:{deployment}" in " ".join(it.cmdline())]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    photo = parser.parse_args().photo.read_bytes()
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "words")) as address:

        def caption() -> requests.Response:
            return requests.post(f"{address}/v1/captions", photo)

        def add_word() -> requests.Response:
            return requests.put(f"{address}/v1/knowledge/{uuid.uuid4().hex[:8]}", json={"definition": "a new thing"})

        timed(add_word), timed(caption)
        (launcher,) = psutil.Process().children()
        named = {"The launcher": launcher} | {title: process_of(name) for name, title in _DEPLOYMENTS.items()}
        memory = {title: process.memory_full_info() for title, process in named.items()}
        table(["", "Resident, MB", "Its own, MB"], [(it, own.rss >> 20, own.uss >> 20) for it, own in memory.items()])

        rows = []
        for name, title in _DEPLOYMENTS.items():
            time.sleep(_SETTLE_SECONDS)
            process_of(name).kill()
            with ThreadPoolExecutor(2) as pool:
                waits = list(pool.map(timed, (caption, add_word)))
            rows.append([title, *waits, sum(process_of(name).cpu_times()[:2])])
        table(["Killed", "A caption waits, s", "A new word waits, s", "CPU time of its successor, s"], rows)


if __name__ == "__main__":
    main()
