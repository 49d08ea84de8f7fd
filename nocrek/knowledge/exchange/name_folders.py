"""Tells which of the folders above a photo gives its name."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection

from nocrek.knowledge.entry import folder_key

_SPLIT = re.compile(r"(seg )?(train(ing)?|val|valid(ation)?|dev|eval|test(ing)?)( ?(set|data|images|\d+))?")
_NAMELESS = re.compile(
    r"(my |product )?(photos?|images?|imgs?|pictures?|pics)|files|uploads|media|assets|downloads|dcim|examples|samples"
    r"|catalog(ue)?|products|shop|export|data ?set|data|new folder|untitled folder|"
)
_DATE = re.compile(r"(19|20)\d\d( ?\d\d){0,2}|\d\d")

Folders = tuple[str, ...]
"""The folders above a photo, from the top down."""


def name_folders(top: str, places: Collection[Folders], is_listed: Callable[[str], bool]) -> dict[Folders, Folders]:
    """For each place below the folder `top`, return the path of the folder that gives the name, if there is one.

    That is the highest folder that is not a data set's split or named like "photos". One that a table lists comes
    first. The empty path stands for `top` itself, which gives the name if only dates and such lie below it.
    """
    children = defaultdict(set)
    for place in places:
        for depth, folder in enumerate(place):
            children[place[:depth]].add(folder)
    splits = {
        above
        for above, folders in children.items()
        if _are_splits(folders, any(children.get((*above, name)) for name in folders))
    }
    named = {}
    for place in places:
        at_splits = [depth for depth in range(len(place)) if place[:depth] in splits and _is(_SPLIT, place[depth])]
        start = max((depth + 1 for depth in at_splits if place[depth + 1 :]), default=0)
        below = [depth for depth in range(start, len(place)) if depth not in at_splits]
        depths = [depth for depth in below if is_listed(place[depth])]
        depths += [depth for depth in below if not _is(_NAMELESS, place[depth])]
        if depths:
            named[place] = place[: depths[0] + 1]
    if all(_is(_DATE, path[-1]) and not is_listed(path[-1]) for path in named.values()):
        return {} if _is(_NAMELESS, top) and not is_listed(top) else dict.fromkeys(places, ())
    return named


def _are_splits(folders: Collection[str], nested: bool) -> bool:
    """A lone "train" with photos in it, or one beside "bus", is a vehicle."""
    count = sum(_is(_SPLIT, folder) for folder in folders)
    return (count > 1 and nested) or (count == len(folders) and (count > 1 or nested))


def _is(pattern: re.Pattern[str], folder: str) -> bool:
    return bool(pattern.fullmatch(folder_key(folder)))
