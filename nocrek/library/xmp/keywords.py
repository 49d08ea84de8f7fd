"""Keeps the names among a sidecar's keywords, in each list that a photo program prefers."""

from collections.abc import Sequence

from nocrek.library.xmp.document import Document

FLAT = "dc:subject"
HIERARCHY = "lr:hierarchicalSubject"
# Each program reads only the first list that it finds, and Immich never reads the flat one.
_SEPARATORS = {HIERARCHY: "|", "digiKam:TagsList": "/", "MicrosoftPhoto:LastKeywordXMP": "/"}
LISTS = (FLAT, *_SEPARATORS)
_LOOKALIKES = {"|": "¦", "/": "∕"}  # In a name, a separator would start another level.


def deleted_names(document: Document) -> set[str]:
    """The names that were written last time, and that the user has taken from the keywords since."""
    return set(document.values("nocrek:Names")) - set(document.values(FLAT))


def set_keywords(document: Document, names: Sequence[str]) -> None:
    """Replace the last run's names by these, and pass each change of the flat list on to the other lists."""
    ours, deleted, before = document.values("nocrek:AddedKeywords"), deleted_names(document), document.values(FLAT)
    removed = [name for name in ours if name not in names]
    added = [name for name in names if name not in before and name not in deleted]
    document.change_list(FLAT, removed, added)
    keywords, last = document.values(FLAT), document.values("nocrek:LastKeywords")
    for name, separator in _SEPARATORS.items():
        spelled = {word: word.replace(separator, _LOOKALIKES[separator]) for word in (*ours, *names)}
        paths, new = document.values(name), [word for word in keywords if word not in last]
        if not paths:  # A list that is begun for the names must hide no keyword of the user's.
            new = keywords if name == HIERARCHY and set(new) & set(names) else []
        levels = {level for path in paths for level in path.split(separator)}
        gone = [spelled.get(word, word) for word in (*last, *ours) if word not in keywords]
        document.change_list(name, gone, [spelled.get(word, word) for word in new if word not in levels])
    document.change_list("nocrek:AddedKeywords", removed, added)
    document.set_list("nocrek:Names", names)
    document.set_list("nocrek:LastKeywords", keywords)
