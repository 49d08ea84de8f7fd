"""One pass over the training split, for all that must be known before the first step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nocrek.data.held_out import LeakFilter
from nocrek.data.shards import Split
from nocrek.decoding.lexicon import END, SPECIAL_WORDS, Lexicon
from nocrek.errors import NocrekError
from nocrek.language.words import split_words
from nocrek.models.retrieval import Calibration
from nocrek.vision.regions import whole_photo
from nocrek.vision.spec import KeySpec
from nocrek.vocabulary.embedding import EmbeddedEntries
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Names

_LONGEST_PHRASE = 3
_FAMILIAR_PHOTOS, _FAMILIAR_SHARE = 3, 0.0005
_MAX_SAMPLE = 8192
_EXAMPLE_PHOTOS = 5


@dataclass(frozen=True)
class Statistics:
    lexicon: Lexicon
    calibration: Calibration
    example_photos: Tensor
    """(entries, width): the mean of a few photos whose captions name the entry, or zeros."""
    feature_width: int
    word_counts: Counter[str]


def collect_statistics(
    split: Split, knowledge: EmbeddedEntries, keys: KeySpec, min_word_count: int, seed: int, texts: Split | None = None
) -> Statistics:
    """Words are counted in `split` and in `texts`, the captions without photos. All else comes from the photos."""
    leak_filter, names = LeakFilter(split.manifest.held_out), Names(knowledge.entries)
    rng = np.random.default_rng(seed)
    sampled = iter(rng.permutation(len(split)) < _MAX_SAMPLE)
    words: Counter[str] = Counter()
    phrases: Counter[str] = Counter()
    sample, spec, width = [], split.manifest.extractor, 0
    example_sums, example_counts = torch.zeros_like(knowledge.names), [0] * len(knowledge.entries)
    named, with_photos = [], scorer_for(keys).recognises  # Only then can photos be keys.

    def count(group: Sequence[str]) -> None:
        captions, spans = list(map(split_words, group)), range(1, _LONGEST_PHRASE + 1)
        words.update(word for caption in captions for word in (*caption, SPECIAL_WORDS[END]))
        phrases.update({" ".join(c[i : i + n]) for c in captions for n in spans for i in range(len(c))})

    if texts:
        for example in texts.examples():
            if leak_filter.leaks(*example.captions):
                raise NocrekError(f"{texts.folder}: has a held-out word; prepare it with the train split's --held-out")
            count(example.captions)
    for example in split.examples():
        if leak_filter.leaks(*example.captions, *example.tags, *example.detected):
            raise NocrekError(f"{split.folder}: photo {example.id} has a held-out word in its captions or tags")
        if not example.captions:
            raise NocrekError(f"{split.folder}: photo {example.id} has no caption to train on")
        count(example.captions)
        regions, width = example.regions.float(), example.regions.shape[1]
        whole, mentioned = whole_photo(regions, spec), names.mentioned(example.captions)
        if next(sampled):
            sample.append(whole.clone())  # A view would keep all of the regions.
            named.append(mentioned)
        for row in mentioned if with_photos else ():
            if example_counts[row] < _EXAMPLE_PHOTOS:
                example_sums[row] += whole
                example_counts[row] += 1

    enough = max(_FAMILIAR_PHOTOS, _FAMILIAR_SHARE * (len(split) + len(texts or ())))
    frequent = {word for word, times in words.items() if times >= min_word_count}
    lexicon = Lexicon(
        words=(*SPECIAL_WORDS, *sorted(frequent.difference(SPECIAL_WORDS))),
        familiar={phrase: times for phrase, times in sorted(phrases.items()) if times >= enough},
    )
    if lexicon.words == SPECIAL_WORDS:
        raise NocrekError(f"{split.folder}: no word occurs {min_word_count} times; lower model.min_word_count")
    example_photos = example_sums / torch.tensor(example_counts).clamp(min=1)[:, None]
    calibration = scorer_for(keys).calibration(torch.stack(sample), named, knowledge, rng)
    return Statistics(lexicon, calibration, example_photos, width, words)
