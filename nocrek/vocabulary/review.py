"""What to tell a user about an entry that was just added."""

from collections import Counter
from dataclasses import dataclass

import torch

from nocrek.errors import NotFound
from nocrek.language.words import is_made_up
from nocrek.models.bundle import Model
from nocrek.recognition.appearance import keys_without_each
from nocrek.recognition.whitening import whitening_for
from nocrek.vocabulary.vocabulary import Vocabulary

_MOST_RIVALS = 3
_LEAST_LEAD = 0.03  # In cosine. Look-alikes come closer than this by chance.


@dataclass(frozen=True)
class Review:
    kind: str
    """The entry's own, or else the one that its photos suggest. Empty if it has neither."""
    kind_inferred: bool
    grammar: str
    """As captions use it: "proper", "count" or "mass"."""
    warnings: tuple[str, ...]


def review_entry(model: Model, vocabulary: Vocabulary, name: str) -> Review:
    """Tell how captions use the entry, and warn of what would keep it from being found."""
    row = vocabulary.named(name)
    if row is None:
        raise NotFound(f"the knowledge has no entry named {name[:200]!r}")
    entry, role = vocabulary.entry(row), vocabulary.role(row)
    warnings = (*_unfindable(vocabulary, row), *_better_fits(model, vocabulary, row))
    return Review(role.kind, role.kind != entry.kind, role.grammar, warnings)


def _unfindable(vocabulary: Vocabulary, row: int) -> list[str]:
    entry, (segment, own) = vocabulary.entry(row), vocabulary.locate(row)
    if not segment.keys.usable[own]:
        return [f"{entry.name!r} can never be found: it has nothing that this model can read"]
    if not (entry.photos or entry.definition) and (is_made_up(entry.name) or entry.kind):
        return [f"{entry.name!r} may never be found by its name alone; give it photos or a definition"]
    return []


def _better_fits(model: Model, vocabulary: Vocabulary, row: int) -> list[str]:
    """Warn of the entries that an example fits better than it fits the entry's other examples."""
    (segment, own), gallery = vocabulary.locate(row), vocabulary.gallery
    if own not in segment.appearances or len(gallery) < 2:
        return []
    points = whitening_for(model)(segment.appearances[own].views)
    cosines = points @ gallery.keys.T
    cosines[:, gallery.entries.index(vocabulary.entry(row))] = -torch.inf
    best, places = cosines.masked_fill(cosines < gallery.thresholds, -torch.inf).max(1)
    misfits = best > torch.linalg.vecdot(points, keys_without_each(points)) + _LEAST_LEAD
    # Copies of another entry's photos agree with each other as well as they do with it.
    if gallery.keys[places[0]] @ segment.appearances[own].key > 1 - _LEAST_LEAD:
        misfits = best.isfinite()
    name = vocabulary.entry(row).name
    return [
        f"{count} of the {len(points)} photos of {name!r} fit {gallery.entries[place].name!r} "
        "better, so the two may be confused; check the photos, or add more"
        for place, count in Counter(places[misfits].tolist()).most_common(_MOST_RIVALS)
    ]
