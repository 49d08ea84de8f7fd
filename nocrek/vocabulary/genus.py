"""The genus of a definition: the noun that says what sort of thing it is, as "horse" in "a wild horse with stripes"."""

import re
from itertools import takewhile

from nocrek.common.words import PREPOSITIONS, Phrase, split_words
from nocrek.knowledge.entry import Entry

_CLAUSES = (*PREPOSITIONS, "who", "whose", "that", "which", "where", "when")
_PEOPLE = ("person", "man", "woman", "boy", "girl", "child", "guy", "lady", "kid", "male", "female")
_ALSO_PEOPLE = ("someone", "somebody", "human", "worker", "player", "athlete", "officer", "performer", "professional")


def _genus(definition: str) -> str:
    first_part = re.split(r"[;:(]", definition)[0]
    head = list(takewhile(lambda word: word not in _CLAUSES, split_words(first_part)))
    while len(head) > 2 and head[-1].endswith(("ed", "ing", "ly")):  # "a person trained to ..."
        head.pop()
    return head[-1] if head else ""


def doubles_of(entry: Entry) -> set[Phrase]:
    """List the words by which a caption would name the entry's thing a second time."""
    genus = _genus(entry.definition)
    words = {genus, *_PEOPLE} if genus in (*_PEOPLE, *_ALSO_PEOPLE) else {genus}
    return {(word,) for word in words if word and word not in entry.forms[0]}
