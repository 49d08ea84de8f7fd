"""Lance tables at a location on disk or S3."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nocrek.common.storage import Location
from nocrek.errors import Unavailable, reason

# Read on import. Lance warns on stderr about routine things, such as creating a table.
os.environ.setdefault("LANCE_LOG", "error")
_LONGEST_FILTER = 500
_FILES_AT_ONCE = 16
FAILURES = (OSError, ValueError, RuntimeError, Unavailable)
"""What a failed read, write or commit raises."""


@contextmanager
def lance_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise Unavailable(f"{location}: the knowledge store failed: {reason(error)}") from error


def in_parallel(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Map work on small files over threads, since on S3 each file is a round trip."""
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        return list(pool.map(work, items))


def has_table(location: Location) -> bool:
    return location.is_folder() and (location / "_versions").is_folder()


def open_table(location: Location) -> Any:
    import lance

    with lance_errors(location):
        return lance.dataset(str(location), storage_options=location.lance_options)


def create_table(location: Location, rows: pa.Table, properties: dict[str, str]) -> None:
    import lance

    with lance_errors(location):
        lance.write_dataset(
            rows, str(location), storage_options=location.lance_options, transaction_properties=properties
        )


def select(table: Any, columns: Sequence[str], key: str, values: Collection[str] | None) -> pa.Table:
    """The rows whose `key` is among the values, or all rows."""
    if values is None:
        return table.to_table(columns=columns)
    # Undecodable bytes in a command line arrive as surrogates, which match nothing.
    values = [value.encode(errors="replace").decode() for value in values]
    if not values:
        return table.schema.empty_table().select(columns)
    if len(values) <= _LONGEST_FILTER:
        quoted = ", ".join("'" + value.replace("'", "''") + "'" for value in values)  # Every value stays text.
        return table.to_table(columns=columns, filter=f"{key} IN ({quoted})")
    rows = table.to_table(columns=list(dict.fromkeys([key, *columns])))
    return rows.filter(pc.is_in(rows[key], pa.array(values))).select(columns)
