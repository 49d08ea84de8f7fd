"""The default SigLIP's towers on ONNX Runtime. Each graph is made on first use, and kept in the user's cache."""

import hashlib
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file

from nocrek.common.hub import file_of
from nocrek.vision.spec import ExtractorSpec

STATISTICS = Path(__file__).with_name("siglip_statistics.safetensors")
_HEADS = 12


def _store(graph: bytes, target: Path) -> None:
    """Write the graph's folder atomically. ONNX Runtime maps weights that are in a file of their own, saving 0.1 GB."""
    import onnx

    target.parent.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent.parent) as scratch:
        (folder := Path(scratch, "graph")).mkdir()
        onnx.save(onnx.load_from_string(graph), folder / target.name, save_as_external_data=True, location="weights")
        folder.rename(target.parent)


def _graph_file(cells: np.ndarray | None) -> Path | bytes:
    """Return the cached graph's file, which is made if it is missing. If it can't be written, return the graph."""
    import platformdirs  # Here, so that SigLIP runs on a GPU with only torch and transformers.

    weights = file_of(ExtractorSpec.checkpoint, "model.safetensors")
    tower, layout = ("text_model.", b"") if cells is None else ("vision_model.", cells.tobytes())
    sources = STATISTICS.read_bytes() + Path(__file__).with_name("graph.py").read_bytes() + layout
    name = hashlib.sha256(sources + weights.parent.name.encode()).hexdigest()[:16]  # The folder names the revision.
    target = platformdirs.user_cache_path("nocrek") / f"siglip-int8-{name}" / "graph.onnx"
    if target.parent.exists():
        return target
    from nocrek.vision.graph import siglip_graph, text_graph

    statistics = {key.removeprefix(tower): own for key, own in load_file(STATISTICS).items() if key.startswith(tower)}
    with safe_open(weights, "numpy") as file:
        parts = (lambda key: file.get_tensor(tower + key), statistics, _HEADS)
        graph = text_graph(*parts) if cells is None else siglip_graph(*parts, cells)
    with suppress(OSError):  # The cache is read-only, or another process was quicker.
        _store(graph, target)
    return target if target.exists() else graph


class Int8Tower:
    """The image tower that pools `cells` (cells, patches), or with None the text tower."""

    def __init__(self, cells: np.ndarray | None) -> None:
        self._cells, self._graph = cells, _graph_file(cells)
        self._sessions: dict[int, Any] = {}
        self._opening = threading.Lock()

    def _session(self, threads: int) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read on import; it reports to Microsoft otherwise.
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidProtobuf, NoSuchFile, RuntimeException

        with self._opening:
            if threads not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads, options.log_severity_level = threads, 3
                options.add_session_config_entry("session.force_spinning_stop", "1")  # Torch needs the cores next.
                try:
                    session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
                except (Fail, InvalidProtobuf, NoSuchFile, RuntimeException):  # Someone damaged or cleared the cache.
                    assert isinstance(self._graph, Path)
                    shutil.rmtree(self._graph.parent, ignore_errors=True)
                    self._graph = _graph_file(self._cells)
                    session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
                self._sessions[threads] = session
            return self._sessions[threads]

    def embed(self, inputs: np.ndarray, threads: int) -> np.ndarray:
        """Turn pixels (photos, 3, size, size) into (photos, cells, width), or tokens (texts, n) into (texts, width).

        Each input is run by itself, so its result does not depend on the others.
        """
        # An input for each core is faster than all cores on each input.
        apart = len(inputs) >= threads
        session = self._session(1 if apart else threads)
        with ThreadPoolExecutor(threads if apart else 1) as pool:
            return np.stack(list(pool.map(lambda one: session.run(None, {"input": one[None]})[0], inputs)))
