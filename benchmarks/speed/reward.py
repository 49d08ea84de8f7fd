"""The CIDEr-D reward of one SCST batch, beside pycocoevalcap's scorer with the same document frequencies."""

from collections.abc import Iterator

import numpy as np
from pycocoevalcap.cider.cider_scorer import CiderScorer

from benchmarks.speed.timing import Comparison, median_seconds
from nocrek.data.shards import Split
from nocrek.evaluation.cider import CiderD
from nocrek.language.words import split_words

_PHOTOS, _SAMPLES = 16, 5


class _Corpus(list):
    """pycocoevalcap takes the number of documents from the length of the batch's references."""

    documents = 0

    def __len__(self) -> int:
        return self.documents


def compare(train: Split, rounds: int) -> Iterator[Comparison]:
    corpus = [[split_words(text) for text in example.captions] for example in train.examples()]
    ours, whole = CiderD(corpus), CiderScorer()
    for own in corpus:
        whole += (None, [" ".join(words) for words in own])
    whole.compute_doc_freq()
    references = corpus[:_PHOTOS]
    # Like a model's samples: partly right, and of ordinary length.
    samples = [[(*own[n][:5], *own[n - 1][5:]) for n in range(_SAMPLES)] for own in references]
    pairs = [
        (" ".join(said), [" ".join(words) for words in own])
        for drawn, own in zip(samples, references, strict=True)
        for said in drawn
    ]

    def baseline() -> np.ndarray:
        scorer = CiderScorer()
        for pair in pairs:
            scorer += pair
        scorer.document_frequency, scorer.crefs = whole.document_frequency, _Corpus(scorer.crefs)
        scorer.crefs.documents = len(corpus)
        return np.array(scorer.compute_cider())

    seconds, other = median_seconds(lambda: ours.scores(samples, references), baseline, rounds=10 * rounds)
    gap = float(np.abs(ours.scores(samples, references).ravel() - baseline()).max())
    yield Comparison("CIDEr-D reward", "batches/s", 1 / seconds, 1 / other, {"largest difference": gap})
