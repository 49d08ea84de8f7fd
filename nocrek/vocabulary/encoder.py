"""Which parts of an entry a model reads, and their vectors."""

import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from nocrek.knowledge.entry import FEATURE_MARK, digest
from nocrek.photos.decoders import ENOUGH_PIXELS
from nocrek.photos.images import load_image
from nocrek.recognition.second_look import SecondLook
from nocrek.vision.extractors import open_extractor
from nocrek.vision.precision import asked_precision
from nocrek.vision.siglip_boxes import SiglipBoxes
from nocrek.vision.spec import ExtractorSpec, KeySpec
from nocrek.vocabulary.scorers import scorer_for

_ENOUGH_FOR_DEFAULT = 336  # It reads 224 px. With this, a 12-megapixel JPEG is decoded at an eighth of its size.


def feature_example(vector: Tensor, spec: ExtractorSpec) -> bytes:
    """Pack a box's feature as bytes that a store keeps in place of a photo. Only its own extractor can use them."""
    return _feature_header(spec) + vector.half().numpy().tobytes()


def _feature_header(spec: ExtractorSpec) -> bytes:
    return FEATURE_MARK + digest(spec.space).encode()


def has_second_look(regions: ExtractorSpec, keys: KeySpec) -> bool:
    """Whether a model looks at crops. The settings for that hold for the default checkpoint alone."""
    return scorer_for(keys).recognises and regions == ExtractorSpec()


class Encoder:
    """Embeds the texts and photos of entries for one model. What it can't read gets a vector of zeros."""

    def __init__(self, regions: ExtractorSpec, keys: KeySpec, width: int, device: torch.device) -> None:
        scorer = scorer_for(keys)
        self.extractor = open_extractor(regions, device, precision := asked_precision("auto"))
        self.least_side = _ENOUGH_FOR_DEFAULT if regions == ExtractorSpec() else ENOUGH_PIXELS
        """For the first pass, a large file is decoded at a reduced size, with no shorter side than this."""
        self.width, self.sources = width, scorer.sources
        self.reads_cells = scorer.recognises and self.extractor.reads_text
        # Models with boxes and with grid cells share the cache of keys, so examples always get cells.
        self._on_grid = self.extractor.on_grid if isinstance(self.extractor, SiglipBoxes) else self.extractor
        self.second_look = SecondLook(self.extractor, device, precision) if has_second_look(regions, keys) else None
        self.id = digest(scorer.space(keys, regions) + keys.present_weights(regions))
        self._text = scorer.text_encoder(keys, self.extractor, device)
        self._reading = threading.Lock()  # A tokenizer keeps its padding as state.

    def texts(self, texts: Sequence[str], bare: Sequence[str]) -> Tensor:
        """Embed texts as (texts, width). A text gets zeros if its `bare` part, without the prompt, is unreadable."""
        assert self._text
        with self._reading:
            tokenizer = self._text.tokenizer
            read = tokenizer.batch_decode(tokenizer(list(bare), verbose=False).input_ids, skip_special_tokens=True)
            return self._text.texts(texts) * torch.tensor([any(map(str.isalnum, text)) for text in read])[:, None]

    def cells(self, data: bytes) -> Tensor:
        """Embed a stored example as (regions, width), the whole photo first. A box's feature is one region."""
        if self.reads_cells and not data.startswith(FEATURE_MARK):
            return self._on_grid.scenes([load_image(data)]).regions[0]
        return self.example(data)[None]

    def example(self, data: bytes) -> Tensor:
        """Embed a stored example as (width,)."""
        header = _feature_header(self.extractor.spec)
        if data.startswith(header) and len(data) == len(header) + 2 * self.width:
            return torch.frombuffer(bytearray(data[len(header) :]), dtype=torch.float16).nan_to_num(0, 0, 0)
        if data.startswith(FEATURE_MARK) or not self.extractor.reads_photos:
            return torch.zeros(self.width, dtype=torch.float16)
        return self.extractor.examples([load_image(data)])[0]
