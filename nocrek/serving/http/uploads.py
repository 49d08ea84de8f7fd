"""Streams the body of an import to disk, since a catalogue with its photos may be larger than memory."""

import asyncio
import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import File, FormParser, parse_options_header
from starlette.requests import Request

from nocrek.errors import NocrekError, TooLarge, Unavailable, reason
from nocrek.serving.http.bodies import is_multipart

MAX_IMPORT_FILES = 50_000


@contextmanager
def upload_folder() -> Iterator[Path]:
    """A temporary folder. It vanishes at once, so whoever still reads it after a cancelled request can tell."""
    with tempfile.TemporaryDirectory(prefix="nocrek-import-") as parent:
        (folder := Path(parent, "files")).mkdir()
        try:
            yield folder
        finally:
            folder.rename(Path(parent, "gone"))


async def save_files(request: Request, folder: Path) -> str:
    """Save the body, or each file of a form under its relative path, in `folder`. Returns a digest of them all."""
    try:
        if is_multipart(request):
            await _save_form(request, folder)
        else:
            with (folder / "the body").open("wb") as file:
                async for chunk in request.stream():
                    await asyncio.to_thread(file.write, chunk)
        return await asyncio.to_thread(_digest, folder)
    except FormParserError as error:
        raise NocrekError(f"the form can't be read: {reason(error)}") from error
    except OSError as error:
        raise Unavailable(f"the server can't hold the upload: {reason(error)}") from error


async def _save_form(request: Request, folder: Path) -> None:
    saved: list[Path] = []
    ended: list[bool] = []

    def keep(file: File) -> None:
        file.close()
        if file.actual_file_name is None:  # Empty, as a browser sends an unused file input.
            return
        if len(saved) == MAX_IMPORT_FILES:
            raise TooLarge(f"the form holds more than {MAX_IMPORT_FILES:,} files")
        saved.append(_moved(Path(file.actual_file_name.decode()), folder, file.file_name or file.field_name or b""))

    config = {"UPLOAD_DIR": str(folder), "UPLOAD_DELETE_TMP": False, "MAX_MEMORY_FILE_SIZE": 0}
    config |= {"MAX_FIELDS": 100, "MAX_FIELD_SIZE": 1 << 16}
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    parser = FormParser("multipart/form-data", None, keep, lambda: ended.append(True), boundary, config=config)
    async for chunk in request.stream():
        await asyncio.to_thread(parser.write, chunk)
    if not ended:
        raise NocrekError("the form is cut short")
    if not saved:
        raise NocrekError("the form must hold a table or photos as files, and holds none that isn't empty")


def _moved(file: Path, folder: Path, given: bytes) -> Path:
    """Move a file to the path that the client gave it, which is kept within the folder."""
    name = given.decode(errors="replace").replace("\\", "/")
    target = folder.joinpath(*[step for step in name.split("/") if step not in ("", ".", "..")] or ["file"])
    try:
        if "\ufffd" in name or target.exists():
            raise ValueError("it is not UTF-8" if "\ufffd" in name else "it is given twice")
        target.parent.mkdir(parents=True, exist_ok=True)
        return file.rename(target)
    except (OSError, ValueError, RecursionError) as error:
        raise NocrekError(f"the file name {name[:100]!r} can't be used: {reason(error)}") from error


def _digest(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            whole.update(bytes(path.relative_to(folder)) + hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
