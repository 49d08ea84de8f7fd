"""Turns a shop's categories into a kind that a caption can say: "Home > Kitchen > Mugs, Sale" gives "mug"."""

import re
from collections.abc import Iterable
from functools import lru_cache

from nocrek.language.word_lists import DEPARTMENTS, MASS_NOUNS, PLURAL_ONLY
from nocrek.language.words import number_forms, plural_of, split_words

_LONGEST = 1000  # characters of a cell
_UNCOUNTED = (*MASS_NOUNS, *PLURAL_ONLY)


def kind_from(cells: Iterable[str], name: str) -> str:
    """Choose a noun from the cells, which come best first. Returns "" if none of them says what the product is.

    A noun that the product's name holds wins. Next comes the last step of the longest path that names things.
    """
    said, found = [_singular(word) for word in split_words(name)], []
    for cell in cells:
        paths = [path.split(">") for path in re.split(r"(?<!\\)[,|;]", cell[:_LONGEST].lower())]
        for steps in sorted(paths, key=len, reverse=True):
            nouns = [noun for step in reversed(steps) for noun in _nouns_in(step)]
            is_alone = len(paths) == len(steps) == len(nouns) == 1
            # Things are in the plural, which a brand or a place is not.
            found += [
                noun
                for noun in nouns
                if is_alone or _singular(noun) != noun or noun.endswith((*_UNCOUNTED, *said[-1:]))
            ]
    kinds = [_singular(noun) for noun in found]
    return min(kinds, key=lambda kind: split_words(kind)[-1] not in said, default="")


def _nouns_in(step: str) -> list[str]:
    """Split "Men's Shirts & Tops (new)" into "shirts" and "tops". Numbers and departments are left out."""
    step = re.sub(r"\(.*?\)|\b(?:men|women|kid|boy|girl|children|ladie)(?:['’]s|s['’]?)(?= \w)|\bfor .*", "", step)
    parts = (part.strip(" \t-–—?") for part in re.split(r"&|/|\\,| and ", step))
    return [part for part in parts if re.search(r"[^\W\d_]", part) and split_words(part)[-1] not in DEPARTMENTS]


@lru_cache(maxsize=4096)
def _singular(noun: str) -> str:
    from wordfreq import zipf_frequency  # Here, since it loads slowly.

    start, last = re.fullmatch(r"(.*?)([a-z]*)", noun, re.DOTALL).groups()  # type: ignore[union-attr]
    if last in PLURAL_ONLY or not last.endswith("s"):
        return noun
    forms = {form[0] for form in number_forms(last) if form[0] != last and plural_of(form[0]) == last}
    forms |= {last[:-1]} if last.endswith("ies") else set()  # inflect makes "hoody" of "hoodies".
    best = max(sorted(forms), key=lambda form: zipf_frequency(form, "en"), default=last)
    return str(start + best) if zipf_frequency(best, "en") > zipf_frequency(last, "en") - 1.5 else noun  # Not "canva".
