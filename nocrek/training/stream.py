"""One worker's pieces of shards, through Ray Data.

Ray Train's own split gives a block to whichever worker asks first, so it could not be repeated after a failure.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from nocrek.data.parquet import read_table
from nocrek.runtime import quiet_ray_data
from nocrek.storage import Location

_READ_AHEAD_BYTES = 64 << 20
_CPUS_A_READER = 0.25  # They mostly wait for storage.


def stream(pieces: Sequence[tuple[Location, int, np.ndarray]], readers: int) -> Iterator[pa.Table]:
    """A piece is a shard, its number of rows, and the rows that are wanted."""
    import ray.data

    def read(batch: pa.Table) -> pa.Table:
        source, size, rows = pieces[batch["id"][0].as_py()]
        return read_table(source, size).take(rows)

    quiet_ray_data()
    options = ray.data.DataContext.get_current().execution_options
    options.preserve_order = True
    # By default it would read ahead until the cluster's object store is half full.
    options.resource_limits = ray.data.ExecutionResources.for_limits(object_store_memory=readers * _READ_AHEAD_BYTES)
    numbers = ray.data.from_arrow([pa.table({"id": [number]}) for number in range(len(pieces))])
    pool = ray.data.TaskPoolStrategy(size=readers)
    tables = numbers.map_batches(read, batch_size=None, batch_format="pyarrow", compute=pool, num_cpus=_CPUS_A_READER)
    yield from tables.iter_batches(batch_size=None, batch_format="pyarrow")
