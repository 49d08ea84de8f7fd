"""What a kind of key must offer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from nocrek.knowledge.entry import Entry
from nocrek.models.retrieval import Calibration, Keys
from nocrek.vision.spec import ExtractorSpec, KeySpec

if TYPE_CHECKING:
    from nocrek.models.bundle import Model
    from nocrek.vision.extractors import Extractor
    from nocrek.vocabulary.embedding import EmbeddedEntries


Vectors = tuple[Tensor, Tensor, Tensor]
"""The vectors of names, definitions and photos. Each is (entries, width), with zeros where there is none."""


class KeySources(NamedTuple):
    """The parts of an entry that become vectors. An empty part is not read."""

    prompt: str = ""
    definition: str = ""
    photos: Sequence[str] = ()
    """Digests."""
    kind: str = ""
    """The prompt of the entry's kind."""
    not_photos: Sequence[str] = ()


class TextEncoder(Protocol):
    @property
    def tokenizer(self) -> Any: ...

    def texts(self, texts: Sequence[str]) -> Tensor:
        """Embed texts as (texts, width) in fp16."""


class KeyScorer(Protocol):
    """Turns entries into keys, and scores keys against a photo's regions. It holds no state."""

    recognises: bool
    """Whether captions find entries with photos by `recognition/`, and not by `score`."""

    def sources(self, entry: Entry) -> KeySources:
        """Choose the parts of an entry to embed."""

    def text_encoder(self, spec: KeySpec, extractor: "Extractor", device: torch.device) -> TextEncoder | None:
        """Open the model that embeds those texts, if there are any."""

    def space(self, spec: KeySpec, regions: ExtractorSpec) -> str:
        """Name the space of the vectors. Models with the same name share cached vectors."""

    def calibration(
        self, photos: Tensor, named: Sequence[Sequence[int]], knowledge: "EmbeddedEntries", rng: np.random.Generator
    ) -> Calibration:
        """Compute a new model's statistics from training photos (photos, width) and training entries.

        `named` has, for each photo, the rows of the entries that its captions name.
        """

    def keys(self, model: "Model", vectors: Vectors, name_facts: Tensor) -> Keys:
        """Make keys from vectors. `name_facts` (3, entries) is described at `retrieval.calibrate`."""

    def training_tokens(self, model: "Model", vectors: Vectors, keys: Keys) -> Tensor:
        """Return (3, entries, width): what step 2 would see of each entry by its name, definition or photos."""

    def matching_logits(self, model: "Model", features: Tensor, keys: Tensor) -> Tensor:
        """Compare step 1's features with keys. Returns (photos, regions, keys + 1), with "no object" last."""

    def score(self, model: "Model", regions: Tensor, features: Tensor, keys: Keys) -> Tensor:
        """Score every entry for every photo, as (photos, entries), from the regions and step 1's features of them."""
