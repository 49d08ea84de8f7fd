"""The genus of a definition: the noun that says what sort of thing it is, as "horse" in "a wild horse with stripes"."""

import re
from collections.abc import Callable
from itertools import takewhile

from nocrek.language.words import PREPOSITIONS, Phrase, split_words

_CLAUSES = (*PREPOSITIONS, "like", "who", "whose", "that", "which", "where", "when")
_PEOPLE = ("person", "man", "woman", "boy", "girl", "child", "guy", "lady", "kid", "male", "female")
_ALSO_PEOPLE = ("someone", "somebody", "human", "worker", "player", "athlete", "officer", "performer", "professional")
_GENERAL = ("animal", "vehicle", "machine", "device", "appliance", "instrument", "tool", "container")
_LIKENESSES = {"toy", "model", "miniature", "stuffed", "artificial", "mechanical"}  # A girl may hold "a toy person".


def doubles_of(name: str, definition: str, is_entry: Callable[[Phrase], object]) -> set[Phrase]:
    """List the words by which a caption would name the defined thing a second time."""
    first_part = re.split(r"[;:(]", definition)[0]
    head = list(takewhile(lambda word: word not in _CLAUSES, split_words(first_part)))
    while len(head) > 2 and head[-1].endswith(("ed", "ing", "ly")) and not is_entry((head[-1],)):
        head.pop()  # As in "a person trained to ...".
    genus = "" if not head or _LIKENESSES.intersection(head) else head[-1]
    if genus in (*_PEOPLE, *_ALSO_PEOPLE):
        words = {genus, *_PEOPLE}
    else:  # Only what is known to be a noun, since the head may end in any word.
        words = {genus} if genus in _GENERAL or is_entry((genus,)) else set()
    return {(word,) for word in words if word not in split_words(name)}
