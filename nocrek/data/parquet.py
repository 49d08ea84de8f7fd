"""A shard's bytes as a table. Ray Data's tasks run this, so it does without torch, which is slow to import."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason


@contextmanager
def naming_damage(source: Location) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError, ValueError, RuntimeError) as error:
        raise NocrekError(f"{source}: damaged shard ({reason(error)}); delete it and prepare again") from error


def read_table(source: Location, rows: int) -> pa.Table:
    with naming_damage(source):
        table = pq.ParquetFile(pa.BufferReader(source.read())).read()
        if len(table) != rows:
            raise ValueError(f"it has {len(table)} rows, not {rows}")
    return table
