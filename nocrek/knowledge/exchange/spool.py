"""Holds the photos of an import in a temporary file, so that memory does not grow with their number."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping

from nocrek.errors import Unavailable, reason
from nocrek.knowledge.entry import digest

_IN_MEMORY = 16 << 20


class Spool(Mapping[str, bytes]):
    """Photos by digest."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes) -> str:
        """Keep a photo, and return its digest."""
        if (key := digest(data)) not in self._places:
            try:
                with self._lock:
                    self._places[key] = self._file.seek(0, 2), len(data)
                    self._file.write(data)
            except OSError as error:
                raise Unavailable(f"{tempfile.gettempdir()}: can't hold the photos: {reason(error)}") from error
        return key

    def __getitem__(self, key: str) -> bytes:
        start, size = self._places[key]
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
