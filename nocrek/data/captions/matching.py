"""Pairs the photos of two files, which may number them differently and keep them in other folders."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Mapping

from nocrek.data.captions.photo import key_of
from nocrek.photos.suffixes import is_photo

Files = Mapping[str, str]
"""Each photo's file by its id. The file may be empty."""


def pair_photos(ours: Files, theirs: Files) -> dict[str, str]:
    """Return their id for each of our ids that has one. File names decide; ids do where a name is missing."""
    ours, theirs = ({key: _path(file) for key, file in files.items()} for files in (ours, theirs))
    pairs: dict[str, str] = {}

    def join(sign: Callable[[str, str], Hashable], agree: Callable[[str, str], bool] = lambda *_: True) -> None:
        taken = set(pairs.values())
        left = _unique({key: sign(key, file) for key, file in ours.items() if key not in pairs})
        right = _unique({key: sign(key, file) for key, file in theirs.items() if key not in taken})
        found = [(key, right[value]) for value, key in left.items() if value and value in right]
        pairs.update((key, other) for key, other in found if agree(ours[key], theirs[other]))

    join(lambda key, file: file)
    join(lambda key, file: tuple(file.split("/")[-2:]) if "/" in file else None)
    join(lambda key, file: file and (key, _stem(file)))
    join(lambda key, file: file.rpartition("/")[2], _may_share_folder)
    join(lambda key, file: _stem(file), _may_share_folder)
    join(lambda key, file: key, lambda one, other: not (one and other))
    return pairs


def _unique(values: Mapping[str, Hashable]) -> dict[Hashable, str]:
    counts = Counter(values.values())
    return {value: key for key, value in values.items() if counts[value] == 1}


def _path(file: str) -> str:
    return unicodedata.normalize("NFC", file.strip().replace("\\", "/").removeprefix("./"))


def _stem(file: str) -> str:
    return key_of(file.rpartition(".")[0] if is_photo(file) else file)


def _may_share_folder(one: str, other: str) -> bool:
    """train/1.jpg may be 1.jpg, but is not val/1.jpg."""
    return "/" not in one or "/" not in other or one.split("/")[-2] == other.split("/")[-2]
