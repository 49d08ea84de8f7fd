"""Runs int8 graphs on ONNX Runtime. Each graph is made on first use, and kept in the user's cache."""

import hashlib
import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import load_file

from nocrek.common.hardware import map_on_cores, usable_cores
from nocrek.common.hub import file_of
from nocrek.vision.spec import ExtractorSpec

if TYPE_CHECKING:
    from nocrek.vision.graph import Weights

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


@dataclass(frozen=True)
class GraphSource:
    """What a graph is made from."""

    checkpoint: str
    prefix: str
    """Starts the names of its weights, and of its statistics."""
    statistics: Path
    build: "Callable[[Weights, dict[str, np.ndarray]], bytes]"
    layout: bytes = b""
    """Whatever else the graph depends on."""

    def graph(self) -> Path | bytes:
        """Return the cached graph's file, which is made if it is missing. If it can't be written, return the graph."""
        import platformdirs  # Here, so that SigLIP runs on a GPU with only torch and transformers.

        weights = file_of(self.checkpoint, "model.safetensors")  # Its folder names the revision.
        sources = self.statistics.read_bytes() + Path(__file__).with_name("graph.py").read_bytes() + self.layout
        name = hashlib.sha256(sources + weights.parent.name.encode()).hexdigest()[:16]
        target = platformdirs.user_cache_path("nocrek") / f"int8-{name}" / "graph.onnx"
        if target.parent.exists():
            return target
        found = load_file(self.statistics)
        statistics = {key.removeprefix(self.prefix): found[key] for key in found if key.startswith(self.prefix)}
        with safe_open(weights, "pt") as file:  # NumPy has no bf16.
            graph = self.build(lambda key: file.get_tensor(self.prefix + key).float().numpy(), statistics)
        with suppress(OSError):  # The cache is read-only, or another process was quicker.
            _store(graph, target)
        return target if target.exists() else graph


class Int8Graph:
    def __init__(self, source: GraphSource) -> None:
        self._source, self._graph = source, source.graph()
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
                    self._graph = self._source.graph()
                    session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
                self._sessions[threads] = session
            return self._sessions[threads]

    def run(self, inputs: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        """Run the graph once, on all cores."""
        arrays = {name: tensor.contiguous().numpy() for name, tensor in inputs.items()}
        return [torch.from_numpy(output) for output in self._session(usable_cores()).run(None, arrays)]

    def embed(self, inputs: np.ndarray) -> np.ndarray:
        """Run each of the inputs by itself, so that its result does not depend on the others."""
        outputs = map_on_cores(lambda one: self._session(usable_cores()).run(None, {"input": one[None]}), list(inputs))
        return np.stack([output for (output,) in outputs])


class Int8Layers(torch.nn.Module):
    """Takes the place of the encoder in one of transformers' vision models."""

    def __init__(self, source: GraphSource) -> None:
        super().__init__()
        self._graph = Int8Graph(source)

    def forward(self, inputs_embeds: torch.Tensor, **_: Any) -> Any:
        from transformers.modeling_outputs import BaseModelOutput

        tokens: Any = torch.from_numpy(self._graph.embed(inputs_embeds.contiguous().numpy())[:, 0])
        return BaseModelOutput(last_hidden_state=tokens)


class Int8Tower(Int8Graph):
    """The default SigLIP's image tower, which pools `cells` (cells, patches), or with None its text tower.

    It turns pixels (photos, 3, size, size) into (photos, cells, width), or tokens (texts, n) into (texts, width).
    """

    def __init__(self, cells: np.ndarray | None) -> None:
        def build(weights: "Weights", statistics: dict[str, np.ndarray]) -> bytes:
            from nocrek.vision.graph import siglip_graph, text_graph  # Here, since it is slow to import.

            parts = (weights, statistics, _HEADS)
            return text_graph(*parts) if cells is None else siglip_graph(*parts, cells)

        tower, layout = ("text_model.", b"") if cells is None else ("vision_model.", cells.tobytes())
        super().__init__(GraphSource(ExtractorSpec.checkpoint, tower, STATISTICS, build, layout))
