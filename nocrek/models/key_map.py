"""A linear map from a photo's features into the space of BERT's keys, fitted in closed form.

A few hundred words can't teach a transformer where every other word lies, but two ridge regressions carry over.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nocrek.models.retrieval import Calibration

_LEAST_PHOTOS = 3
_PHOTO_RIDGE = 3.0  # times the features' mean eigenvalue
_KEY_RIDGE = 1.0


@dataclass(frozen=True)
class MappedCalibration(Calibration):
    name_mean: Tensor
    key_map: Tensor
    """(feature width, key width), for centred features."""
    key_spread: Tensor
    """(key width, key width): the covariance of the mapped training photos."""

    def spread(self, keys: Tensor) -> Tensor:
        """Return the standard deviation (keys,) of each key's score over the training photos."""
        return (keys @ self.key_spread * keys).sum(-1).clamp(min=1e-6).sqrt()


def _ridge(inputs: Tensor, targets: Tensor, penalty: float | Tensor) -> Tensor:
    gram = inputs.T @ inputs
    return torch.linalg.solve(gram + penalty * torch.eye(len(gram)), inputs.T @ targets)


def fit_key_map(photos: Tensor, named: Sequence[Sequence[int]], keys: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the map to photos (photos, feature width), and the rows of `keys` (entries, key width) that each shows.

    Returns `key_map` and `key_spread`, scaled so that the scores of a typical entry have a spread of 1.
    """
    counts = Counter(row for mentioned in named for row in mentioned)
    telling = {row: count for row, count in counts.items() if count < len(photos)}
    if not telling or (photos == photos[0]).all():  # Nothing to fit, so step 1 alone scores the entries.
        return torch.zeros(photos.shape[1], keys.shape[1]), torch.zeros(keys.shape[1], keys.shape[1])
    least = min(_LEAST_PHOTOS, max(telling.values()))  # A trial run may have very few photos.
    rows = sorted(row for row, count in telling.items() if count >= least)
    shown = torch.tensor([[row in mentioned for row in rows] for mentioned in map(set, named)]).float()
    # Standardised, or "man" would outweigh a hundred rarer words.
    shown, centred = (shown - shown.mean(0)) / shown.std(0), photos - photos.mean(0)
    classifiers = _ridge(centred, shown, _PHOTO_RIDGE * centred.square().sum(0).mean())
    key_map = _ridge(keys[rows], classifiers.T, _KEY_RIDGE).T
    key_map /= (centred @ key_map @ keys[rows].T).std(0).mean()
    return key_map, (centred @ key_map).T.cov()
