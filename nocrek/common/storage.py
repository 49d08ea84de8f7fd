"""A file or folder on disk or in an S3 bucket."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

from pyarrow import fs
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from nocrek.common.s3 import Server, find_server
from nocrek.errors import NocrekError, Stale, reason

_RETRY_SECONDS = 2
_TRIES_WHILE_UP = 4

Method = TypeVar("Method", bound=Callable[..., Any])


def _patient(method: Method) -> Method:
    """Retry a method of `Location` through an outage of S3, for up to the location's `patience`."""

    @wraps(method)
    def repeated(place: "Location", *arguments: Any, **options: Any) -> Any:
        if not (place.on_s3 and place.patience):
            return method(place, *arguments, **options)
        tries_while_up = count(1)

        def is_outage(error: BaseException) -> bool:
            # pyarrow raises a plain OSError for an outage and for denied access alike, so boto3 is asked.
            if type(error.__cause__) is not OSError:
                return False
            return place.server.is_down(place.path) or next(tries_while_up) < _TRIES_WHILE_UP

        stop, wait = stop_after_delay(place.patience), wait_fixed(_RETRY_SECONDS)
        retrying = Retrying(retry=retry_if_exception(is_outage), stop=stop, wait=wait, reraise=True)
        return retrying(method, place, *arguments, **options)

    return cast(Method, repeated)


@dataclass(frozen=True)
class Location:
    """A file or folder. `path` is absolute on disk, and "bucket/key" on S3."""

    path: str
    on_s3: bool = False
    endpoint: str | None = None
    region: str = ""
    patience: float = field(default=0, compare=False)
    """How many seconds a failing S3 request is retried for."""

    @classmethod
    def parse(cls, uri: "str | os.PathLike[str]") -> "Location":
        """Parse a path, or s3://bucket/key. For S3, this checks that the bucket answers."""
        text = os.fspath(uri)
        if not text:
            raise NocrekError("an empty path was given")
        if text.startswith("s3://"):
            path, _, query = text.removeprefix("s3://").partition("?")
            server = find_server(path, query)
            return cls(path.rstrip("/"), True, server.endpoint, server.region)
        if "://" in text:
            raise NocrekError(f"{text}: only paths on disk and s3:// are supported")
        return cls(str(Path(text).expanduser().resolve()))

    def __str__(self) -> str:
        return f"s3://{self.path}" if self.on_s3 else self.path

    @property
    def uri(self) -> str:
        """The text from which `parse` makes this location again, on any machine."""
        options = {"endpoint_override": self.endpoint, "region": self.region}
        return f"{self}?{urlencode(options)}" if self.endpoint else str(self)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=f"{self.path.rstrip('/')}/{name}" if self.on_s3 else str(Path(self.path, name)))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2] if self.on_s3 else Path(self.path).name

    @property
    def parent(self) -> "Location":
        path = (self.path.rpartition("/")[0] or self.path) if self.on_s3 else str(Path(self.path).parent)
        return replace(self, path=path)

    @property
    def server(self) -> Server:
        return Server(self.endpoint, self.region)

    @property
    def filesystem(self) -> fs.FileSystem:
        return self.server.filesystem() if self.on_s3 else fs.LocalFileSystem()

    @property
    def lasting_filesystem(self) -> fs.FileSystem:
        """For a library that keeps it for hours."""
        return self.server.lasting_filesystem() if self.on_s3 else fs.LocalFileSystem()

    @property
    def lance_options(self) -> dict[str, str] | None:
        return self.server.lance_options() if self.on_s3 else None

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Turn I/O failures into messages that name this location."""
        try:
            yield
        except FileNotFoundError as error:
            raise NocrekError(f"{self}: no such file") from error
        except OSError as error:
            raise NocrekError(f"{self}: {reason(error)}") from error

    @_patient
    def _info(self) -> fs.FileInfo:
        with self.naming_errors():
            return self.filesystem.get_file_info(os.fsencode(self.path))  # A name on disk need not be UTF-8.

    def exists(self) -> bool:
        return bool(self._info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._info().type == fs.FileType.Directory)

    def nearest_existing(self) -> "Location":
        """This place, or the nearest folder above it that exists. On S3, a write needs no folder."""
        return self if self.on_s3 or self.exists() or self == self.parent else self.parent.nearest_existing()

    @_patient
    def children(self) -> list[str]:
        with self.naming_errors():
            if not self.on_s3:  # pyarrow can't list a name that is not UTF-8.
                return sorted(child.name for child in Path(self.path).iterdir()) if self.exists() else []
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(info.base_name for info in found)

    def files(self, recursive: bool = False, must_exist: bool = False) -> dict[str, fs.FileInfo]:
        """The size and time of each file in this folder, by its relative path."""
        with self.naming_errors():
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, not must_exist, recursive))
        return {info.path[len(self.path) :].strip("/"): info for info in found if info.is_file}

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file as a binary stream that can seek, and that has a `size()`."""
        with self.naming_errors(), self.filesystem.open_input_file(os.fsencode(self.path)) as file:
            yield file

    @_patient
    def read(self, limit: int | None = None) -> bytes:
        """Read the file. A file of more than `limit` bytes is refused unread."""
        if not self.on_s3 and self.is_folder():
            raise NocrekError(f"{self}: is a folder, not a file")
        with self.open() as file:
            if limit is not None and file.size() > limit:
                raise NocrekError(f"{self}: the file is larger than the limit of {limit >> 20} MB")
            return bytes(file.read())

    @_patient
    def write(self, data: bytes) -> None:
        """Write the file atomically and durably. A symlink stays one, and the file keeps its mode."""
        with self.naming_errors():
            if self.on_s3:
                with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                    stream.write(data)
            else:
                _replace(Path(self.path), data)

    def read_if_there(self, limit: int | None = None) -> bytes | None:
        return self.read(limit) if self.exists() else None

    @_patient
    def write_if_unchanged(self, data: bytes, expected: bytes | None) -> None:
        """Like `write`, but raise Stale unless the file holds `expected`. None expects no file."""
        with self.naming_errors():
            if self.on_s3:
                written = self.server.put_if_unchanged(self.path, data, expected)
            else:
                written = _replace(Path(self.path), data, lambda: self.read_if_there() == expected)
        if not written:
            raise Stale(f"{self}: another program has changed it since it was read")

    @_patient
    def delete(self) -> None:
        with self.naming_errors(), suppress(FileNotFoundError):
            if self.on_s3:
                self.server.delete(self.path)
            else:
                self.filesystem.delete_file(self.path)

    @_patient
    def delete_folder(self) -> None:
        with self.naming_errors(), suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.path)

    def check_writable(self) -> None:
        probe = self / f".probe-{uuid.uuid4().hex}"
        try:
            probe.write(b"")
            probe.delete()
        except NocrekError as error:
            raise NocrekError(f"{self}: can't write here: {reason(error.__cause__ or error)}") from error


def _replace(path: Path, data: bytes, allowed: Callable[[], bool] = lambda: True) -> bool:
    """Sync the data to a new file, and rename that over the old one if `allowed` at that moment."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # The file may be new, and FAT has no modes.
                shutil.copymode(target, partial)
                if os.name == "posix":
                    os.chown(partial, target.stat().st_uid, target.stat().st_gid)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not allowed():
            return False
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # Windows and some network file systems can't sync a folder.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return True
