"""What to tell a user about an entry that was just added."""

import math
from dataclasses import dataclass

from nocrek.errors import NotFound
from nocrek.knowledge.entry import Entry
from nocrek.language.words import is_made_up
from nocrek.recognition.config import CONFIG
from nocrek.recognition.gallery import Gallery
from nocrek.vocabulary.vocabulary import Vocabulary

_MOST_RIVALS = 3
_MOST_PHOTOS = 8  # So that adding an entry stays quick.


@dataclass(frozen=True)
class Review:
    kind: str
    """The entry's own, or else the one that its photos suggest. Empty if it has neither."""
    kind_inferred: bool
    grammar: str
    """As captions use it: "proper", "count" or "mass"."""
    warnings: tuple[str, ...]


def review_entry(vocabulary: Vocabulary, name: str) -> Review:
    """Tell how captions use the entry, and warn of what would keep it from being found."""
    row = vocabulary.named(name)
    if row is None:
        raise NotFound(f"the knowledge has no entry named {name[:200]!r}")
    entry, role = vocabulary.entry(row), vocabulary.role(row)
    gallery = vocabulary.gallery
    warnings = (*_unfindable(vocabulary, row), *(_confusions(gallery, entry) if entry in gallery.entries else ()))
    return Review(role.kind, role.kind != entry.kind, role.grammar, warnings)


def _unfindable(vocabulary: Vocabulary, row: int) -> list[str]:
    entry, (segment, place) = vocabulary.entry(row), vocabulary.locate(row)
    if not segment.keys.usable[place]:
        return [f"{entry.name!r} can never be found: it has nothing that this model can read"]
    if not (entry.photos or entry.definition) and (is_made_up(entry.name) or entry.kind):
        return [f"{entry.name!r} may never be found by its name alone; give it photos or a definition"]
    return []


def _newest(gallery: Gallery, place: int) -> range:
    return range(len(gallery.appearances[place].points))[-_MOST_PHOTOS:]


def _losses(gallery: Gallery, place: int, rival: int) -> list[int]:
    """List the examples of one entry that a rival would take, or leave unsure, if they were new photos."""
    owner, lost = gallery.appearances[place], []
    for n in _newest(gallery, place):
        evidence = {each: gallery.appearances[each].evidence_for_example(owner, n) for each in (place, rival)}
        best = gallery.matches(evidence)[0]
        is_kept = best.entry == gallery.entries[place] and best.confidence >= CONFIG.min_confidence
        lost += [n] if not is_kept and evidence[rival].log_odds > 0 else []
    return lost


def _which(gallery: Gallery, place: int, examples: list[int]) -> str:
    """Name examples by their order in the entry, and by the ids that `nocrek knowledge remove --photo` takes."""
    entry, ids = gallery.entries[place], [gallery.appearances[place].photos[n] for n in examples]
    return ", ".join(f"photo {entry.photos.index(key) + 1} (id {key[:12]})" for key in ids)


def _confusions(gallery: Gallery, entry: Entry) -> list[str]:
    """Warn where the entry and a look-alike cost each other their names, and where its counter-examples do."""
    place, warnings = gallery.entries.index(entry), []
    for other, _ in gallery.look_alikes(entry)[:_MOST_RIVALS]:
        for owner, rival in ((place, other), (other, place)):
            if lost := _losses(gallery, owner, rival):
                ours, theirs = gallery.entries[owner], gallery.entries[rival]
                warnings.append(
                    f"{len(lost)} of the {len(ours.photos)} photos of {ours.name!r} fit {theirs.name!r} as well or "
                    f"better, so the two may be confused; check {_which(gallery, owner, lost)}, or add more"
                )
    look, checked = gallery.appearances[place], _newest(gallery, place) if entry.not_photos else ()
    if lost := [n for n in checked if look.evidence_for_example(look, n).penalty < math.log(CONFIG.min_confidence)]:
        warnings.append(
            f"{len(lost)} of the {len(entry.photos)} photos of {entry.name!r} look more like a counter-example than "
            f"like its other photos, so photos like them lose the name; check {_which(gallery, place, lost)} and the "
            "counter-examples, or add more photos"
        )
    return warnings
