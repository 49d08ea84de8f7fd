"""Sends a server input at and past its limits, and prints the time and the memory that each takes."""

import io
import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
import requests
from PIL import Image

from benchmarks.serving import serving
from benchmarks.tables import hardware, table


def png(mode: str, width: int, height: int) -> bytes:
    data = io.BytesIO()
    Image.new(mode, (width, height), "gray").save(data, "PNG")
    return data.getvalue()


def usage(processes: list[psutil.Process]) -> tuple[int, float]:
    """Add up the resident bytes and the CPU seconds of the processes."""
    resident, seconds = 0, 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            resident, seconds = resident + process.memory_info().rss, seconds + sum(process.cpu_times()[:2])
    return resident, seconds


def measure(method: str, url: str, body: bytes, count: int) -> list[object]:
    """Send `count` requests at once. Returns their statuses, the seconds, the server's CPU seconds and its added MB."""
    processes = psutil.Process().children(recursive=True)
    (before, cpu), started = usage(processes), time.monotonic()
    peak = before
    with ThreadPoolExecutor(count) as pool:
        sent = [pool.submit(requests.request, method, url, data=body) for _ in range(count)]
        while wait(sent, timeout=0.02).not_done:
            peak = max(peak, usage(processes)[0])
    statuses = Counter(reply.result().status_code for reply in sent)
    seconds = time.monotonic() - started, usage(processes)[1] - cpu
    return [dict(statuses), *(f"{value:.1f}" for value in seconds), (peak - before) >> 20]


def main() -> None:
    wide, small = json.dumps({f"{n:x}": 0 for n in range(600_000)}, separators=(",", ":")).encode(), png("RGB", 64, 64)
    large, thin = png("RGBA", 10_900, 10_900), png("L", 100_000_000, 1)
    cases = [
        ("A JSON object of 600,000 keys", "PUT", "knowledge/yak", wide, 1),
        ("The same, imported", "POST", "import", wide, 1),
        ("A PNG of 100,000,000 × 1", "POST", "captions", thin, 1),
        ("An RGBA PNG of 10,900 × 10,900", "POST", "captions", large, 1),
        ("The same, previewed", "POST", "preview", large, 1),
        ("64 photos of 60 MB at once", "POST", "captions", small + bytes(60 << 20), 64),
    ]
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "words")) as address:
        requests.put(f"{address}/v1/knowledge/warm-up", files={"photos": small}).raise_for_status()
        requests.post(f"{address}/v1/captions", small).raise_for_status()
        rows = [
            [title, *measure(method, f"{address}/v1/{path}", body, count)] for title, method, path, body, count in cases
        ]
    table(["Request", "Statuses", "Seconds", "CPU seconds", "Added MB"], rows)


if __name__ == "__main__":
    main()
