"""The genus of a definition: the noun that says what sort of thing it is, as "horse" in "a wild horse with stripes"."""

import re
from collections.abc import Callable
from itertools import takewhile

from nocrek.language.word_lists import CLAUSE_OPENERS, GENERAL_NOUNS, IMITATIONS, OCCUPATIONS, PEOPLE
from nocrek.language.words import Phrase, split_words


def genus_of(definition: str, is_entry: Callable[[Phrase], object]) -> str:
    """Return the definition's genus, or "" if its head ends in no word that is known to be a noun."""
    first_part = re.split(r"[;:(]", definition)[0]
    head = list(takewhile(lambda word: word not in CLAUSE_OPENERS, split_words(first_part)))
    while len(head) > 2 and head[-1].endswith(("ed", "ing", "ly")) and not is_entry((head[-1],)):
        head.pop()  # As in "a person trained to ...".
    if not head or set(head) & set(IMITATIONS):  # A girl may hold "a toy person".
        return ""
    return head[-1] if head[-1] in (*PEOPLE, *OCCUPATIONS, *GENERAL_NOUNS) or is_entry((head[-1],)) else ""


def doubles_of(name: str, definition: str, is_entry: Callable[[Phrase], object]) -> set[Phrase]:
    """List the words by which a caption would name the defined thing a second time."""
    genus = genus_of(definition, is_entry)
    words = {genus, *PEOPLE} if genus in (*PEOPLE, *OCCUPATIONS) else {genus}
    return {(word,) for word in words if word and word not in split_words(name)}
