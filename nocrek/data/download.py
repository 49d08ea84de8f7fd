"""Downloads that resume, and that count only once they are verified."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential
from tqdm import tqdm

from nocrek.errors import NocrekError, Unavailable, reason, root_reason
from nocrek.photos.images import decode_image

_ATTEMPTS = 5
_TIMEOUT = 30
_PHOTOS_AT_ONCE = 8


def download(url: str, target: Path, checksum: str = "") -> None:
    """Download a file, unless it is there.

    `checksum` looks like "md5:0da8...". Without one, only the length that the server states is checked.
    """
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    partial.touch()
    try:
        while not _advance(url, partial):
            pass
    except requests.RequestException as error:
        raise Unavailable(f"{url}: {root_reason(error)}; run the same command again to resume") from error
    if checksum:
        kind, _, wanted = checksum.partition(":")
        with partial.open("rb") as file:
            found = hashlib.file_digest(file, kind).hexdigest()
        if found != wanted:
            partial.unlink()
            raise NocrekError(f"{url}: its {kind} is {found}, not {wanted}; the download was discarded")
    partial.replace(target)


@retry(
    retry=retry_if_exception_type(requests.RequestException),
    stop=stop_after_attempt(_ATTEMPTS),
    wait=wait_exponential(0.4),
    reraise=True,
)
def _advance(url: str, partial: Path) -> bool:
    """Get more of the file, and return whether it is whole. A broken request that brought something is no failure."""
    before = partial.stat().st_size
    try:
        _continue(url, partial)
    except requests.RequestException:
        if partial.stat().st_size <= before:
            raise
        return False
    return True


def _continue(url: str, partial: Path) -> None:
    have = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        if response.status_code == 416:  # Nothing is left, or the file has shrunk.
            if response.headers.get("Content-Range") == f"bytes */{have}":
                return
            partial.write_bytes(b"")
        elif 400 <= response.status_code < 500 and response.status_code != 429:
            if not have:
                partial.unlink()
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


def download_photos(photos: Sequence[tuple[str, Path]]) -> list[str]:
    """Download each address to its file. Returns a message for each photo that is gone or damaged at the source."""
    with ThreadPoolExecutor(_PHOTOS_AT_ONCE) as pool:
        results = pool.map(lambda photo: _download_photo(*photo), photos)
        problems = [problem for problem in tqdm(results, "Photos", len(photos), leave=False, disable=None) if problem]
    if problems and len(problems) == len(photos):
        raise NocrekError(f"none of the {len(photos)} photo(s) can be used; the first is {problems[0]}")
    return problems


def _download_photo(url: str, target: Path) -> str:
    """A damaged photo is kept under another name, so that the next run asks for it again."""
    try:
        download(url, target)
        decode_image(target.read_bytes(), url, at_least=1)
    except Unavailable:
        raise
    except NocrekError as error:
        if not target.exists():
            return str(error)
        return f"{error}; kept as {target.replace(target.with_name(f'{target.name}.damaged'))}"
    return ""


def unpack(archive: Path) -> None:
    """Unpack a zip file into its own folder, once. `zipfile` checks each file's CRC, and keeps paths inside."""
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
