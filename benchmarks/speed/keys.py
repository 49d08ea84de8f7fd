"""The keys of the default vocabulary's names and definitions: the default text encoder beside fp32."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.speed.timing import Comparison, median_seconds
from nocrek.knowledge.exchange.files import default_entries
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

_ENTRIES = 16


def compare(rounds: int) -> Iterator[Comparison]:
    texts = [text for entry in default_entries()[:_ENTRIES] for text in (entry.name, entry.definition)]
    fast, exact = (Siglip(ExtractorSpec(), torch.device("cpu"), precision) for precision in ("auto", "fp32"))
    ours, baseline = median_seconds(partial(fast.texts, texts), partial(exact.texts, texts), rounds=rounds)
    least = float(torch.cosine_similarity(fast.texts(texts).float(), exact.texts(texts).float()).min())
    yield Comparison("Keys, beside fp32", "texts/s", len(texts) / ours, len(texts) / baseline, {"least cosine": least})
