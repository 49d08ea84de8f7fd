"""A shard's bytes as a table. Ray Data's tasks run this, so it does without torch, which is slow to import.

Parquet's page checksums leave out the page headers and the footer. So the footer holds a CRC-32 of the whole file,
and one of the captions, which are also read alone. Shards of the first release have neither.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason

_FILE_MARK = b"nocrek: the CRC-32 of all other bytes is "
_CAPTIONS_KEY = b"nocrek.captions_crc32"
_DIGITS = 8


@contextmanager
def naming_damage(source: Location) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, ValueError, RuntimeError) as error:
        raise NocrekError(f"{source}: damaged shard ({reason(error)}); run the same `nocrek prepare` again") from error


def write_table(target: Location, table: pa.Table) -> None:
    sink, options = pa.BufferOutputStream(), {"use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(sink, table.schema, write_page_checksum=True, **options) as writer:
        writer.write_table(table)
        captions = _captions_checksum(table["captions"].to_pylist())
        writer.add_key_value_metadata({_CAPTIONS_KEY: captions, b"nocrek.file_crc32": _FILE_MARK + b"0" * _DIGITS})
    data = sink.getvalue().to_pybytes()
    start = data.rindex(_FILE_MARK) + len(_FILE_MARK)
    target.write(data[:start] + _file_checksum(data, start) + data[start + _DIGITS :])


def read_table(source: Location, rows: int) -> pa.Table:
    data = source.read()
    with naming_damage(source):
        footer = max(0, len(data) - 8 - int.from_bytes(data[-8:-4], "little"))
        if (mark := data.rfind(_FILE_MARK, footer)) >= 0:
            start = mark + len(_FILE_MARK)
            if data[start : start + _DIGITS] != _file_checksum(data, start):
                raise ValueError("its checksum is wrong")
        table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=mark < 0).read()
        if len(table) != rows:
            raise ValueError(f"it has {len(table)} rows, not {rows}")
    return table


def read_captions(source: Location) -> list[list[str]]:
    """Read each photo's captions, without the features."""
    with naming_damage(source), source.filesystem.open_input_file(source.path) as stream:
        file = pq.ParquetFile(stream, page_checksum_verification=True)
        captions: list[list[str]] = file.read(["captions"], use_threads=False)["captions"].to_pylist()
        if (file.metadata.metadata or {}).get(_CAPTIONS_KEY) not in (None, _captions_checksum(captions)):
            raise ValueError("its captions' checksum is wrong")
    return captions


def is_whole(shard: Location, rows: int) -> bool:
    """Whether the shard exists and is undamaged."""
    with suppress(NocrekError):
        return shard.exists() and read_table(shard, rows) is not None
    return False


def _file_checksum(data: bytes, start: int) -> bytes:
    """The CRC-32 of all but the digits at `start`."""
    view = memoryview(data)
    return b"%08x" % zlib.crc32(view[start + _DIGITS :], zlib.crc32(view[:start]))


def _captions_checksum(captions: list[list[str]]) -> bytes:
    return b"%08x" % zlib.crc32(json.dumps(captions).encode())
