"""Counts the training captions that are longer than the network reads."""

from collections.abc import Sequence

from nocrek.data.shards import Split
from nocrek.language.words import split_words
from nocrek.models.bundle import ModelSettings


def cut_captions(splits: Sequence[Split], settings: ModelSettings) -> str | None:
    """Return a warning if training will not reach the end of some captions."""
    # A transformer has a table of positions. An LSTM is unrolled for as many steps as decoding takes.
    # In both, the end token takes one.
    limit = getattr(settings.network, "positions", settings.decoding.max_words + 1) - 1
    lengths = [len(split_words(caption)) for split in splits for caption in split.captions()]
    if not (cut := sum(length > limit for length in lengths)):
        return None
    return (
        f"{cut} of {len(lengths)} captions have more than {limit} words, and are cut to {limit + 1} tokens without "
        f"their end; decoding.max_words={max(lengths)} would train on all of them whole"
    )
