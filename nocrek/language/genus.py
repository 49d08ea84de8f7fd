"""The genus of a definition: the noun that says what sort of thing it is, as "horse" in "a wild horse with stripes"."""

import re
from collections.abc import Callable
from itertools import takewhile

from nocrek.language.word_lists import CLAUSE_OPENERS, GENERAL_NOUNS, IMITATIONS, OCCUPATIONS, PEOPLE
from nocrek.language.words import Phrase, split_words


def doubles_of(name: str, definition: str, is_entry: Callable[[Phrase], object]) -> set[Phrase]:
    """List the words by which a caption would name the defined thing a second time."""
    first_part = re.split(r"[;:(]", definition)[0]
    head = list(takewhile(lambda word: word not in CLAUSE_OPENERS, split_words(first_part)))
    while len(head) > 2 and head[-1].endswith(("ed", "ing", "ly")) and not is_entry((head[-1],)):
        head.pop()  # As in "a person trained to ...".
    genus = "" if not head or set(head) & set(IMITATIONS) else head[-1]  # A girl may hold "a toy person".
    if genus in (*PEOPLE, *OCCUPATIONS):
        words = {genus, *PEOPLE}
    else:  # Only what is known to be a noun, since the head may end in any word.
        words = {genus} if genus in GENERAL_NOUNS or is_entry((genus,)) else set()
    return {(word,) for word in words if word not in split_words(name)}
