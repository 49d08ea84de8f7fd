"""Unpacks a ZIP file of tables and photos, such as an export."""

import zipfile
from pathlib import Path

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, TooLarge, reason

_MOST_FILES = 200_000
_GROWTH, _ALLOWANCE = 4, 128 << 20  # Photos hardly pack, so only tables make an archive grow.
_OF_WORKBOOKS = {"[Content_Types].xml", "mimetype"}


def is_archive(file: Location) -> bool:
    with file.open() as stream:
        return bool(stream.read(4) == b"PK\x03\x04")


def unpack(file: Location, folder: Path) -> None:
    """Unpack an archive. zipfile keeps every path within the folder, and every file within its stated size."""
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            members, limit = archive.infolist(), _GROWTH * stream.size() + _ALLOWANCE
            if not _OF_WORKBOOKS.isdisjoint(archive.namelist()):
                raise NocrekError(f"{file}: this is a workbook, not text; save it as CSV")
            if len(members) > _MOST_FILES or sum(member.file_size for member in members) > limit:
                raise TooLarge(f"{file}: unpacks to over {_MOST_FILES:,} files or {limit >> 20} MB; unpack it first")
            archive.extractall(folder)
    except NocrekError:
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        raise NocrekError(f"{file}: this archive can't be unpacked: {reason(error)}") from error
