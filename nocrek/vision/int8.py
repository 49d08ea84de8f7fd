"""The default SigLIP's image tower on ONNX Runtime. Its graph is made on first use, and kept in the user's cache."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

from nocrek.common.hub import file_of
from nocrek.errors import NocrekError
from nocrek.vision.spec import ExtractorSpec

STATISTICS = Path(__file__).with_name("siglip_statistics.safetensors")
_HEADS = 12


def _graph_file(cells: np.ndarray) -> Path | bytes:
    """Return the cached graph's file, which is made if it is missing. If it can't be written, return the graph."""
    import platformdirs  # Here, so that SigLIP runs on a GPU with only torch and transformers.

    from nocrek.common.storage import Location

    weights = file_of(ExtractorSpec.checkpoint, "model.safetensors")
    sources = STATISTICS.read_bytes() + Path(__file__).with_name("graph.py").read_bytes() + cells.tobytes()
    name = hashlib.sha256(sources + weights.parent.name.encode()).hexdigest()[:16]  # The folder names the revision.
    target = platformdirs.user_cache_path("nocrek") / f"siglip-int8-{name}.onnx"
    if target.exists():
        return target
    from nocrek.vision.graph import siglip_graph

    with safe_open(weights, "numpy") as file:
        graph = siglip_graph(lambda key: file.get_tensor(f"vision_model.{key}"), load_file(STATISTICS), _HEADS, cells)
    with suppress(NocrekError):
        Location.parse(target).write(graph)
        return target
    return graph


class Int8Tower:
    def __init__(self, cells: np.ndarray) -> None:
        self._cells, self._graph = cells, _graph_file(cells)
        self._sessions: dict[int, Any] = {}
        self._opening = threading.Lock()

    def _session(self, threads: int) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read on import; it reports to Microsoft otherwise.
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf, NoSuchFile

        with self._opening:
            if threads not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads, options.log_severity_level = threads, 3
                options.add_session_config_entry("session.force_spinning_stop", "1")  # Torch needs the cores next.
                try:
                    session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
                except (InvalidProtobuf, NoSuchFile):  # Someone damaged or cleared the cache.
                    assert isinstance(self._graph, Path)
                    self._graph.unlink(missing_ok=True)
                    self._graph = _graph_file(self._cells)
                    session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
                self._sessions[threads] = session
            return self._sessions[threads]

    def regions(self, pixels: np.ndarray, threads: int) -> np.ndarray:
        """Turn pixels (photos, 3, size, size) into regions (photos, cells, width), each photo by itself."""
        # A photo for each core is faster than all cores on each photo.
        apart = len(pixels) >= threads
        session = self._session(1 if apart else threads)
        with ThreadPoolExecutor(threads if apart else 1) as pool:
            return np.stack(list(pool.map(lambda photo: session.run(None, {"pixels": photo[None]})[0], pixels)))
