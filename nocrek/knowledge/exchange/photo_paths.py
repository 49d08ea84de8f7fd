"""Finds the photos that a table's cell names: by their paths, or by their file names in the user's folders."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from urllib.parse import unquote

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import digest, folded
from nocrek.photos.files import list_photos
from nocrek.photos.suffixes import SUFFIXES, is_photo

_ADDRESS = r"(?:(?:https?|ftp)://|//(?=[\w-]+\.[\w.-]+/))"
# Commas and spaces separate paths only after a suffix or before an address, since file names hold them too.
_AFTER_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, sorted(SUFFIXES)))})[,\s]+", re.IGNORECASE)
_BEFORE_ADDRESS = re.compile(rf"(?<![,\s])[,\s]++(?={_ADDRESS})", re.IGNORECASE)


def split_paths(cell: str) -> list[str]:
    """Return the paths and addresses in a cell."""
    if cell.startswith("data:"):
        return [cell]
    marked = _BEFORE_ADDRESS.sub("|", _AFTER_SUFFIX.sub(r"\1|", cell.replace("\\,", ",")))
    return [part.strip() for part in re.split(r"[|;\r\n]", marked) if part.strip()]


def is_address(path: str) -> bool:
    return bool(re.match(rf"{_ADDRESS}|data:", path, re.IGNORECASE))


def download_name(address: str) -> str:
    """The name under which the photo at an address is saved. Addresses that end alike get different names."""
    name = re.sub(r"[^a-z0-9.-]+", "_", _steps(address)[0])[-80:]
    return f"{digest(address.encode(errors='replace'))[:12]}-{name}{'' if is_photo(name) else '.jpg'}"


def find_by_name(paths: Iterable[str], files: Iterable[Location]) -> dict[str, Location]:
    """Match paths and addresses with the files of their names. The folders above settle a tie, or it stays open."""
    by_name = defaultdict(list)
    for file in dict.fromkeys(files):
        by_name[folded(file.name)].append((file, _steps(file.path)))
    found, claims = {}, defaultdict(list)
    for path in paths:
        steps = _steps(path)
        if downloaded := by_name.get(download_name(path)):
            found[path] = downloaded[0][0]
            continue
        scores = {file: _shared_end(steps, theirs) for file, theirs in by_name.get(steps[0], ())}
        top = max(scores.values(), default=0)
        if len(best := [file for file, score in scores.items() if score == top]) == 1:
            claims[best[0]].append((top, steps, path))
    for file, rivals in claims.items():  # a/front.jpg and b/front.jpg are two photos, so one file can't be both.
        top = max(rivals)[0]
        winners = {path: steps for score, steps, path in rivals if score == top}
        if len(set(winners.values())) == 1:
            found |= dict.fromkeys(winners, file)
    return found


def _steps(path: str) -> tuple[str, ...]:
    """The file name, then the folders above it."""
    path = unquote(re.split(r"[?#]", path)[0].partition("//")[2]) if is_address(path) else path.replace("\\", "/")
    return tuple(map(folded, reversed(path.split("/"))))


def _shared_end(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


class PhotoPaths:
    """Paths are relative to `folder`. With `root`, none may lead out of it: the files came from a request."""

    def __init__(self, folder: Location | None, root: Location | None = None) -> None:
        self._folder, self._root = folder, root
        self._children = cache(lambda place: {folded(name): name for name in place.children()})

    def split(self, cell: str) -> list[str]:
        """Like `split_paths`, but a file's name may hold a separator."""
        parts = split_paths(cell)
        return [cell] if len(parts) > 1 and not is_address(cell) and self._find(cell) else parts

    def photos(self, path: str) -> list[Location]:
        """Return the file at a path, or the photos of the folder there, if any."""
        if is_address(path) or not (found := self._find(path)):
            return []
        return [photo.location for photo in list_photos(found.uri).photos] if found.is_folder() else [found]

    def _find(self, path: str) -> Location | None:
        path = path.replace("\\", "/")
        try:
            if not self._folder:
                return None
            if not (self._root or self._folder.on_s3) and path.startswith(("/", "~/", "s3://")):
                return place if (place := Location.parse(path)).exists() else None
            return self._walk(self._folder, path)
        except (NocrekError, OSError, ValueError):  # Text that can't be a path.
            return None

    def _walk(self, place: Location, path: str) -> Location | None:
        """Follow a relative path. Case and Unicode form may differ, as on the Mac or PC where the table was made."""
        steps = [step for step in path.split("/") if step not in ("", ".")]
        for step in steps:
            if step == "..":
                if place == self._root:
                    return None
                place = place.parent
            elif (place / step).exists():
                place = place / step
            elif place.is_folder() and (name := self._children(place).get(folded(step))):
                place = place / name
            else:
                return None
        return place if steps else None
