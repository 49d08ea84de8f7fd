"""A trained model and its folder: model.json, lexicon.json and weights.safetensors."""

import hashlib
import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Generic, TypeVar

import safetensors.torch
from safetensors import SafetensorError

from nocrek.common import formats
from nocrek.common.documents import read_document, write_document
from nocrek.common.hub import fetch_files
from nocrek.common.storage import Location
from nocrek.decoding.beam import DecodingConfig
from nocrek.decoding.lexicon import Lexicon
from nocrek.errors import NocrekError, reason
from nocrek.models.grounding import Grounding
from nocrek.models.key_map import MappedCalibration
from nocrek.models.nocrek import NetworkConfig, NocRek
from nocrek.models.retrieval import Calibration, RetrievalConfig
from nocrek.models.updown import UpDown, UpDownConfig
from nocrek.vision.spec import ExtractorSpec, KeySpec

STARTER = Path(__file__).parents[1] / "starter"
FILES = ("model.json", "lexicon.json", "weights.safetensors")
_CALIBRATION, _GROUNDING = "calibration.", "grounding."
_CALIBRATIONS: dict[str, type[Calibration]] = {"mapped": MappedCalibration}

Network = TypeVar("Network", bound=NocRek | UpDown)


@dataclass(frozen=True)
class ModelSettings:
    extractor: ExtractorSpec
    network: NetworkConfig | UpDownConfig
    retrieval: RetrievalConfig
    decoding: DecodingConfig
    held_out: dict[str, list[str]] = field(default_factory=dict)
    """The words that were kept out of training. Only a record: captioning never reads it."""
    keys: KeySpec = field(default_factory=KeySpec)

    @property
    def encoding(self) -> tuple[ExtractorSpec, KeySpec, int]:
        """The arguments of this model's `Encoder`: the extractor, the kind of keys and their width."""
        return self.extractor, self.keys, self.network.key_width


def hub_id(uri: str | os.PathLike[str] | None) -> str | None:
    """Return the "owner/name" or "owner/name@revision" that a model's address stands for, if it is no path."""
    found = re.fullmatch(r"(hf://)?((\w[\w.-]*)/\w[\w.-]*(@.+)?)", uri) if isinstance(uri, str) else None
    # A mistyped name in a folder that exists is not looked for on the Hub.
    return found[2] if found and (found[1] or not Path(found[3]).exists()) else None


def model_folder(uri: str | os.PathLike[str] | None) -> Location:
    """Find a model's files. A model on the Hub is downloaded."""
    folder = Location.parse(fetch_files(name, FILES) if (name := hub_id(uri)) else STARTER if uri is None else uri)
    # A run's folder stands for the model that it exported.
    for candidate in (folder, folder / "model"):
        if folder.is_folder() and (candidate / "model.json").exists():
            return candidate
    raise NocrekError(f"{name or folder}: no model here (model.json is missing)")


def read_settings(uri: str | os.PathLike[str] | None) -> ModelSettings:
    return read_document(model_folder(uri) / "model.json", ModelSettings, formats.MODEL_SETTINGS)


@dataclass(frozen=True)
class Model(Generic[Network]):
    settings: ModelSettings
    lexicon: Lexicon
    calibration: Calibration
    network: Network
    id: str = ""
    """A digest of the weights, words and settings that were loaded."""
    grounding: Grounding | None = None
    writer: str = ""
    """The checkpoint that writes the sentences in place of the network. It is chosen at each use, and not stored."""

    def save(self, folder: Location) -> None:
        tensors = self.network.state_dict() | {_CALIBRATION + k: v for k, v in self.calibration.tensors().items()}
        tensors |= {_GROUNDING + k: v for k, v in vars(self.grounding).items()} if self.grounding else {}
        halved = {name: tensor.detach().half().cpu().contiguous().clone() for name, tensor in tensors.items()}
        (folder / "weights.safetensors").write(safetensors.torch.save(halved))
        write_document(folder / "lexicon.json", self.lexicon, formats.LEXICON)
        # Last, since it marks the folder as whole.
        write_document(folder / "model.json", self.settings, formats.MODEL_SETTINGS)

    @classmethod
    def load(cls, uri: str | os.PathLike[str] | None = None) -> "Model":
        """Load a model from its folder, a run's folder, an s3:// address or a Hub id; by default the starter."""
        return cls.read(model_folder(uri))

    @classmethod
    def read(cls, folder: Location) -> "Model":
        settings = read_document(folder / "model.json", ModelSettings, formats.MODEL_SETTINGS)
        lexicon = read_document(folder / "lexicon.json", Lexicon, formats.LEXICON)
        if len(lexicon.words) != settings.network.words:
            raise NocrekError(f"{folder}: lexicon.json and model.json belong to different models")
        source = folder / "weights.safetensors"
        weights = source.read()
        try:
            tensors = safetensors.torch.load(weights)
        except SafetensorError as error:
            raise NocrekError(f"{source}: damaged weights: {reason(error)}") from error
        network = settings.network.network()
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        if grounded := _GROUNDING + "weight" in tensors:
            words, width = settings.network.words, len(tensors.get(_CALIBRATION + "photo_mean", ()))
            sizes = {"weight": (words, width), "bias": (words,), "mean": (width,), "things": (words,)}
            shapes |= {_GROUNDING + name: size for name, size in sizes.items()}
        kind = _CALIBRATIONS.get(settings.keys.kind, Calibration)
        statistics = {_CALIBRATION + item.name: item.name for item in fields(kind)}
        if odd := sorted(tensors.keys() ^ {*shapes, *statistics}):
            raise NocrekError(f"{source}: the weight {odd[0]} is {'unknown' if odd[0] in tensors else 'missing'}")
        if odd := [name for name, shape in shapes.items() if tensors[name].shape != shape]:
            raise NocrekError(f"{source}: the weight {odd[0]} does not have the shape that model.json gives")
        network.load_state_dict({name: tensors[name] for name in network.state_dict()})
        calibration = kind(**{name: tensors[key].float() for key, name in statistics.items()})
        described = (folder / "model.json").read() + (folder / "lexicon.json").read()
        grounding = Grounding(*(tensors[_GROUNDING + name].float() for name in sizes)) if grounded else None
        digest = hashlib.sha256(described + weights).hexdigest()[:16]
        return Model(settings, lexicon, calibration, network.eval(), digest, grounding)
