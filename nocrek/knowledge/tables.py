"""Lance tables at a location on disk or S3."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from nocrek.errors import NocrekError, reason
from nocrek.storage import Location

# Read on import. Lance warns on stderr about routine things, such as creating a table.
os.environ.setdefault("LANCE_LOG", "error")


def _options(location: Location) -> dict[str, str] | None:
    if not location.on_s3:
        return None
    endpoint = {"aws_endpoint": location.endpoint, "allow_http": "true"} if location.endpoint else {}
    return {"aws_region": location.region, **endpoint}


@contextmanager
def lance_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        raise NocrekError(f"{location}: the knowledge store failed: {reason(error)}") from error


def has_table(location: Location) -> bool:
    return location.is_folder() and (location / "_versions").is_folder()


def open_table(location: Location) -> Any:
    import lance

    with lance_errors(location):
        return lance.dataset(str(location), storage_options=_options(location))


def write_table(location: Location, rows: pa.Table, mode: str) -> None:
    import lance

    with lance_errors(location):
        lance.write_dataset(rows, str(location), mode=mode, storage_options=_options(location))


def among(column: str, values: list[str]) -> str:
    """A filter in which every value stays text."""
    quoted = ", ".join("'" + value.replace("'", "''") + "'" for value in values)
    return f"{column} IN ({quoted})"
