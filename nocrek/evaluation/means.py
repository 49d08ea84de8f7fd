"""Mean scores over any choice of photos, and their bootstrap intervals."""

from dataclasses import dataclass

import numpy as np

from nocrek.evaluation.f1 import f1_score


@dataclass(frozen=True)
class PerPhoto:
    cider: np.ndarray
    positive: np.ndarray
    """(photos, words): whether a reference holds each held-out word."""
    predicted: np.ndarray
    objects: np.ndarray | None
    """(photos, 2): how many objects the caption invents, and how many it names."""

    def f1_by_word(self, photos: np.ndarray) -> list[float]:
        return [f1_score(*pair) for pair in zip(self.positive[photos].T, self.predicted[photos].T, strict=True)]

    def means(self, photos: np.ndarray) -> dict[str, float]:
        cider, novel = 100 * self.cider[photos], self.positive[photos].any(1)
        means = {"CIDEr": cider.mean(), "F1": np.mean(self.f1_by_word(photos) or 0)}
        means |= {
            key: part.mean()
            for key, part in (("CIDEr_novel", cider[novel]), ("CIDEr_known", cider[~novel]))
            if len(part)
        }
        if self.objects is not None:
            invented, named = self.objects[photos].T
            means |= {"CHAIRs": 100 * (invented > 0).mean(), "CHAIRi": 100 * invented.sum() / max(1, named.sum())}
        return {key: float(value) for key, value in means.items()}

    def intervals(self, samples: int) -> dict[str, list[float]]:
        """Compute 95% intervals by drawing photos with replacement. CIDEr's document frequencies stay fixed."""
        rng, count = np.random.default_rng(0), len(self.cider)
        drawn = [self.means(rng.integers(count, size=count)) for _ in range(samples)]
        return {
            key: np.percentile([means[key] for means in drawn if key in means], [2.5, 97.5]).tolist()
            for key in dict.fromkeys(key for means in drawn for key in means)
        }
