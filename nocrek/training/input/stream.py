"""Reads one worker's rows of the shards with Ray Data.

Ray Train's own split gives a block to whichever worker asks first, so it could not be repeated after a failure.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from nocrek.cluster.runtime import quiet_ray_data
from nocrek.common.storage import Location
from nocrek.data.parquet import read_table

_ROWS_A_GROUP = 1024
_CPUS_A_READER = 0.25  # They mostly wait for storage.

Piece = tuple[Location, int, np.ndarray]
"""A shard, its number of rows, and the rows that are wanted."""


def _groups(pieces: Sequence[Piece]) -> Iterator[Sequence[Piece]]:
    start = rows = 0
    for end, piece in enumerate(pieces, 1):
        rows += len(piece[2])
        if rows >= _ROWS_A_GROUP or end == len(pieces):
            yield pieces[start:end]
            start, rows = end, 0


def _read(pieces: Sequence[Piece], readers: int) -> list[pa.Table]:
    import ray.data

    def read(batch: pa.Table) -> pa.Table:
        source, size, rows = pieces[batch["id"][0].as_py()]
        return read_table(source, size).take(rows)

    quiet_ray_data()
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    numbers = ray.data.from_items([{"id": number} for number in range(len(pieces))], override_num_blocks=len(pieces))
    pool = ray.data.TaskPoolStrategy(size=readers)
    tables = numbers.map_batches(read, batch_size=None, batch_format="pyarrow", compute=pool, num_cpus=_CPUS_A_READER)
    return list(ray.get(tables.to_arrow_refs()))


def stream(pieces: Sequence[Piece], readers: int) -> Iterator[pa.Table]:
    """Yield a table for each piece, in order. Pieces are read in groups, one group ahead of the training.

    A single dataset of all pieces would fill Ray's object store. With backpressure, its executor would spin on a core.
    """
    with ThreadPoolExecutor(1) as pool:
        ahead = None
        for group in _groups(pieces):
            ready, ahead = ahead, pool.submit(_read, group, readers)
            yield from ready.result() if ready else ()
        yield from ahead.result() if ahead else ()
