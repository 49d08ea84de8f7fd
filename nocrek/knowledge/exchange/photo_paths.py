"""Finds the photos that a table's cell names."""

import posixpath
import re
from functools import cache

from nocrek.common.folders import files_in
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import folded
from nocrek.photos.images import SUFFIXES, is_photo

# Commas and spaces separate paths only after a suffix, since file names hold them too.
_AFTER_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, sorted(SUFFIXES)))})[,\s]+", re.IGNORECASE)


class PhotoPaths:
    """Paths are relative to `folder`. With `root`, none may lead out of it: the files came from a request."""

    def __init__(self, folder: Location | None, root: Location | None = None) -> None:
        self._folder, self._root = folder, root
        self._children = cache(lambda place: {folded(name): name for name in place.children()})

    def split(self, cell: str) -> list[str]:
        """Return the paths in a cell."""
        parts = [part.strip() for part in re.split(r"[|;\r\n]", _AFTER_SUFFIX.sub(r"\1|", cell)) if part.strip()]
        return [cell] if cell.startswith("data:") or (len(parts) > 1 and self._find(cell)) else parts

    def photos(self, path: str) -> list[Location]:
        """Return the file at a path, or the photos of the folder there. Raises if there are none."""
        if re.match(r"(https?|ftp)://|data:", path, re.IGNORECASE):
            raise NocrekError(f"{path[:200]!r} is an address, and those are not fetched; download the photo first")
        if not (found := self._find(path)):
            sent = "" if self._folder and not self._root else " among the files that were sent"
            raise NocrekError(f"the photo {path[:200]!r} is missing{sent}")
        if not found.is_folder():
            return [found]
        if photos := [found / name for name in files_in(found) if is_photo(name)]:
            return photos
        raise NocrekError(f"the folder {path[:200]!r} holds no photos")

    def _find(self, path: str) -> Location | None:
        path = path.replace("\\", "/")
        try:
            if not self._folder:
                return None
            if self._root:
                # A browser sends single files without their folders.
                return self._walk(self._folder, path) or self._walk(self._folder, posixpath.basename(path))
            if not self._folder.on_s3 and path.startswith(("/", "~/", "s3://")):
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
