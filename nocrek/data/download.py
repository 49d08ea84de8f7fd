"""Downloads that resume, and that count only once they are verified."""

import hashlib
import time
import zipfile
import zlib
from pathlib import Path

import requests
from tqdm import tqdm

from nocrek.errors import NocrekError, Unavailable, reason, root_reason

_ATTEMPTS = 5
_TIMEOUT = 30


def download(url: str, target: Path, checksum: str = "") -> None:
    """`checksum` is such as "md5:0da8...". Without one, the length that the server states is checked."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    partial.touch()
    failures = 0
    while True:
        before = partial.stat().st_size
        try:
            _continue(url, partial)
            break
        except requests.RequestException as error:
            failures = 0 if partial.stat().st_size > before else failures + 1
            if failures >= _ATTEMPTS:
                raise Unavailable(f"{url}: {root_reason(error)}; run the same command again to resume") from error
            time.sleep(0.2 * 2**failures)
    if checksum:
        kind, _, wanted = checksum.partition(":")
        with partial.open("rb") as file:
            found = hashlib.file_digest(file, kind).hexdigest()
        if found != wanted:
            partial.unlink()
            raise NocrekError(f"{url}: its {kind} is {found}, not {wanted}; the download was discarded")
    partial.replace(target)


def _continue(url: str, partial: Path) -> None:
    have = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        if response.status_code == 416:  # Nothing is left, or the file has shrunk.
            if response.headers.get("Content-Range") == f"bytes */{have}":
                return
            partial.write_bytes(b"")
        elif 400 <= response.status_code < 500 and response.status_code != 429:
            raise NocrekError(f"{url}: answers {response.status_code} {response.reason}")
        response.raise_for_status()
        have = have if response.status_code == 206 else 0
        total = have + int(response.headers.get("Content-Length", 0)) or None
        options = {"unit": "B", "unit_scale": True, "leave": False, "delay": 2, "disable": None}
        with (
            partial.open("ab" if have else "wb") as file,
            tqdm(None, partial.stem, total, initial=have, **options) as bar,
        ):
            for chunk in response.iter_content(1 << 16):  # Raises if less comes than was stated.
                bar.update(file.write(chunk))


def unpack(archive: Path) -> None:
    """Beside itself. Zip checks each file's CRC, and keeps every path inside the folder."""
    done = archive.with_name(f".{archive.name}.unpacked")
    if done.exists():
        return
    try:
        with zipfile.ZipFile(archive) as files:
            files.extractall(archive.parent)
    except (zipfile.BadZipFile, zlib.error) as error:
        archive.unlink()
        raise NocrekError(
            f"{archive}: damaged ({reason(error)}); it was discarded, so run the command again"
        ) from error
    done.touch()
