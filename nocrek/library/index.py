"""The search index of a library: one vector for each picture, in one file that opens quickly."""

import json
import zlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.vision.spec import ExtractorSpec

INDEX = "index"
SCALE = 2**15 - 1
_COMPARED_AT_ONCE = 512  # So few fit in the processor's cache.


class Damaged(NocrekError):
    """A kept file is not as it was written."""


def write_checked(target: Location, data: bytes | pa.Buffer) -> None:
    """Write the data, followed by its CRC-32."""
    target.write(b"".join([data, zlib.crc32(data).to_bytes(4)]))


def read_checked(source: Location) -> memoryview:
    data = memoryview(source.read())
    if len(data) <= 4 or zlib.crc32(data[:-4]).to_bytes(4) != data[-4:]:
        raise Damaged(f"{source} is damaged")
    return data[:-4]


@dataclass(frozen=True)
class Index:
    extractor: ExtractorSpec
    folder: str
    """That of the features which the vectors come from."""
    contents: pa.Array
    """Each picture's `Record.content`."""
    vectors: np.ndarray
    """(pictures, width): unit vectors times SCALE, in int16. NumPy is slow to convert fp16."""

    @classmethod
    def empty(cls, extractor: ExtractorSpec, folder: str) -> "Index":
        return cls(extractor, folder, pa.array([], pa.string()), np.empty((0, 0), np.int16))

    @classmethod
    def read(cls, work: Location) -> "Index":
        batch = pa.ipc.open_stream(read_checked(work / INDEX)).read_next_batch()
        extractor, folder = json.loads(batch.schema.metadata[b"source"])
        vectors = batch["vector"].values.to_numpy().reshape(len(batch), batch["vector"].type.list_size)
        return cls(ExtractorSpec(**extractor | {"grids": tuple(extractor["grids"])}), folder, batch["content"], vectors)

    def cosines(self, queries: np.ndarray) -> np.ndarray:
        """Return the cosines (pictures, queries) with vectors (queries, width)."""
        units = queries.astype(np.float32)
        units /= np.linalg.norm(units, axis=1, keepdims=True) * SCALE
        parts = np.array_split(self.vectors, 1 + len(self.vectors) // _COMPARED_AT_ONCE)
        return np.concatenate([part.astype(np.float32) @ units.T for part in parts])

    def write(self, work: Location, contents: Collection[str], new: Mapping[str, np.ndarray]) -> None:
        """Write the index again with these contents and the `new` vectors, if that changes it."""
        keep = pc.is_in(self.contents, pa.array(set(contents) - new.keys(), pa.string()))
        if not new and keep.false_count == 0:
            return
        parts = [self.vectors[keep.to_numpy(zero_copy_only=False)]] if len(self.contents) else []
        vectors = np.concatenate([*parts, *(vector[None] for vector in new.values())])
        columns = {
            "content": pa.concat_arrays([self.contents.filter(keep), pa.array(new, pa.string())]),
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
        }
        batch = pa.record_batch(columns, metadata={"source": json.dumps([asdict(self.extractor), self.folder])})
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write_batch(batch)
        write_checked(work / INDEX, sink.getvalue())
