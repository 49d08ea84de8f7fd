"""The step between recognition and planning: what the user has said of a photo overrules what was found in it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import cast

import torch

from nocrek.captioning.constraints import Constraints
from nocrek.knowledge.entry import Entry
from nocrek.knowledge.verdicts import PHOTO_DIGITS, Verdict, by_photo
from nocrek.language.words import holds, split_words
from nocrek.recognition.config import CONFIG
from nocrek.recognition.sightings import Match, Sighting
from nocrek.vision.photo import WHOLE, Box
from nocrek.vision.regions import overlaps
from nocrek.vocabulary.vocabulary import Vocabulary

_SAME_THING, _SAME_IF_ALIKE = 0.5, 0.2  # IoU


@lru_cache(maxsize=1)
def _all_verdicts(vocabulary: Vocabulary) -> dict[str, dict[Entry, Verdict]]:
    found = defaultdict[str, dict[Entry, Verdict]](dict)
    for entry in sorted((entry for entry in vocabulary if entry.verdicts), key=lambda entry: entry.name):
        for photo, verdict in by_photo(entry.verdicts).items():
            found[photo][entry] = verdict
    return found


def verdicts_on(sha256: str, vocabulary: Vocabulary) -> Mapping[Entry, Verdict]:
    return _all_verdicts(vocabulary).get(sha256[:PHOTO_DIGITS], {})


def corrected(
    sightings: Sequence[Sighting], verdicts: Mapping[Entry, Verdict], constraints: Constraints
) -> list[Sighting]:
    """Give each confirmed entry one thing with confidence 1, and take the rejected entries from all things."""
    things, confirmed, allowed = list(sightings), [], constraints.recognisable
    present = {entry: verdict for entry, verdict in verdicts.items() if verdict.answer == "yes"}
    for entry, verdict in present.items():
        if allowed is None or entry in allowed:
            free = (thing for thing in things if verdict.box or thing.best.entry not in present.keys() - {entry})
            fits = [(_fit(thing, entry, verdict.box, constraints.vocabulary), thing) for thing in free]
            meant = max((pair for pair in fits if pair[0] > 0), key=lambda pair: pair[0], default=(0, None))[1]
            box = cast(Box, verdict.box) or (meant.box if meant else WHOLE)
            confirmed.append(Sighting(box, (Match(entry, 1.0),)))
            things = [thing for thing in things if thing is not meant]
    absent = verdicts.keys() - present.keys()
    rest = (Sighting(box, tuple(match for match in matches if match.entry not in absent)) for box, matches in things)
    return confirmed + [thing for thing in rest if thing.matches]


def _fit(thing: Sighting, entry: Entry, box: Sequence[float], vocabulary: Vocabulary) -> float:
    """Score a thing as the one that a "yes" means. A mug beside a cat scores 0, and keeps its name."""
    confidence = next((match.confidence for match in thing.matches if match.entry == entry), 0.0)
    ours, theirs = (vocabulary.role(vocabulary.row_of(each)).kind for each in (entry, thing.best.entry))
    is_alike = confidence >= CONFIG.candidate_confidence or bool(ours and ours == theirs)
    if not box:
        return 1 + confidence if is_alike else 0.0
    overlap = float(overlaps(torch.tensor([thing.box]), torch.tensor([box])))
    return overlap if overlap > (_SAME_IF_ALIKE if is_alike else _SAME_THING) else 0.0


def without(rejected: Sequence[Entry], constraints: Constraints) -> Constraints:
    """Keep entries out of a caption, also those that are found by their text. A required word still wins."""
    if not rejected:
        return constraints
    vocabulary = constraints.vocabulary
    rows = list(map(vocabulary.row_of, rejected))
    # The model can say an everyday word with no entry at all.
    words = {form for row in rows if not vocabulary.role(row).is_name for form in vocabulary.entry(row).forms}
    words = {form for form in words if not any(holds(split_words(text), [form]) for text in constraints.required)}
    return replace(constraints, excluded=constraints.excluded + rows, forbidden=constraints.forbidden | words)
