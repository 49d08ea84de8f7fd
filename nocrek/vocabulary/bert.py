"""NOC-REK's encoder of definitions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from nocrek.common.hub import load_pretrained

_LONGEST = 128  # word pieces


class Bert:
    def __init__(self, checkpoint: str, device: torch.device) -> None:
        self._checkpoint, self._device = checkpoint, device

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        tokenizer = load_pretrained("AutoTokenizer", self._checkpoint)
        return tokenizer, load_pretrained("AutoModel", self._checkpoint, dtype=torch.float32).to(self._device).eval()

    @property
    def tokenizer(self) -> Any:
        return self._loaded[0]

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Tensor:
        """Embed texts as (texts, width) in fp16: the mean of the frozen model's last states."""
        tokenizer, model = self._loaded
        batch = tokenizer(list(texts), padding=True, truncation=True, max_length=_LONGEST, return_tensors="pt")
        mask = batch.to(self._device).attention_mask[..., None]
        pooled: Tensor = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        return pooled.half().cpu()
