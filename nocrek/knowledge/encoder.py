"""Which parts of an entry a model reads, and their vectors."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from nocrek.knowledge.bert import Bert
from nocrek.knowledge.entry import FEATURE_MARK, Entry, digest
from nocrek.vision.extractors import Imported, open_extractor
from nocrek.vision.images import load_image
from nocrek.vision.precision import asked_precision
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec, KeySpec


def feature_example(vector: Tensor, spec: ExtractorSpec) -> bytes:
    """A box's feature, which a store keeps in place of a photo. Only its own extractor can use it."""
    return _feature_header(spec) + vector.half().numpy().tobytes()


def _extractor_id(spec: ExtractorSpec) -> str:
    return f"{spec.kind} {spec.checkpoint} {spec.preprocessing}"  # The grids play no part in keys.


def _feature_header(spec: ExtractorSpec) -> bytes:
    return FEATURE_MARK + digest(_extractor_id(spec)).encode()


class Encoder:
    """Whatever it can't read gets a vector of zeros."""

    def __init__(self, regions: ExtractorSpec, keys: KeySpec, width: int, device: torch.device) -> None:
        self.extractor, self.width, self._kind = (
            open_extractor(regions, device, asked_precision("auto")),
            width,
            keys.kind,
        )
        self.id = digest(f"bert {keys.checkpoint}" if keys.kind == "bert" else _extractor_id(regions))
        self._text: Bert | Siglip | None = Bert(keys.checkpoint, device) if keys.kind == "bert" else None
        if keys.kind == "siglip" and isinstance(self.extractor, Siglip):
            self._text = self.extractor
        self._reading = threading.Lock()  # A tokenizer keeps its padding as state.

    def prompt(self, entry: Entry) -> str:
        return f"a photo of a {entry.name}." if self._kind == "siglip" else ""

    def definition(self, entry: Entry) -> str:
        return entry.definition if self._text else ""

    def photos(self, entry: Entry) -> Sequence[str]:
        return () if self._kind == "bert" else entry.photos

    def texts(self, texts: Sequence[str], own: Sequence[str]) -> Tensor:
        """`own` is the part of each text that comes from its entry."""
        assert self._text
        with self._reading:
            tokenizer = self._text.tokenizer
            read = tokenizer.batch_decode(tokenizer(list(own), verbose=False).input_ids, skip_special_tokens=True)
            return self._text.texts(texts) * torch.tensor([any(map(str.isalnum, text)) for text in read])[:, None]

    def example(self, data: bytes) -> Tensor:
        header = _feature_header(self.extractor.spec)
        if data.startswith(header) and len(data) == len(header) + 2 * self.width:
            return torch.frombuffer(bytearray(data[len(header) :]), dtype=torch.float16).nan_to_num(0, 0, 0)
        if data.startswith(FEATURE_MARK) or isinstance(self.extractor, Imported):
            return torch.zeros(self.width, dtype=torch.float16)
        return self.extractor.examples([load_image(data)])[0]
