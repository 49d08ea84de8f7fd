"""Building and mending whole sentences, for a writer that has no constrained search."""

import re
from collections.abc import Callable, Iterator, Sequence

from nocrek.language.grammar import can_follow_name, ends_badly, takes_no_article
from nocrek.language.word_lists import CLAUSE_OPENERS, COUNTS, DETERMINERS, INCOMPLETE_NOUNS, WHOLE_PARTICIPLES
from nocrek.language.words import Phrase, article_for, plural_of, split_words

_OPENERS = (*CLAUSE_OPENERS, "and", "or", "while", "next")


def listed(items: Sequence[str]) -> str:
    """Join items as "a, b and c"."""
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def counted(nouns: Sequence[str]) -> str:
    """Count things by their nouns: "two cats and a dog"."""
    counts = {noun: nouns.count(noun) for noun in nouns}
    return listed(
        [f"{COUNTS[n - 2]} {plural_of(noun)}" if n > 1 else f"{article_for(noun)} {noun}" for noun, n in counts.items()]
    )


def without_names(text: str) -> tuple[str, bool]:
    """Drop a sentence's proper names, numbers and quotes, and tell whether its end is still there.

    A name before a noun goes by itself: "a carton of Sommeliflka juice". At any other, the sentence is cut off.
    """

    def noun_alone(match: re.Match[str]) -> str:
        article, noun = match["article"], match["noun"]
        return (
            match[0]
            if can_follow_name(noun) or noun in _OPENERS
            else f"{article_for(noun) + ' ' if article else ''}{noun}"
        )

    text = re.sub(r"(?P<article>\ban? )?(?:[A-Z][\w'&-]* )+(?P<noun>[a-z]+)", noun_alone, text)
    odd = re.search(r"\S*[^a-z ,'-]|(?<= )'", text)
    return (text[: odd.start()], False) if odd else (text, True)


def whole_part(text: str, is_bad: Callable[[Phrase], bool], finished: bool = True) -> str:
    """Return the longest start of a sentence that ends before a clause, and whose words are not bad.

    The text itself counts too if it is `finished`. The result may be empty.
    """
    words = list(re.finditer(r"[^\s,;:]+", text))
    clauses = [word.start() for word in words if word.group() in _OPENERS or text[: word.start()].endswith(", ")]
    for end in [len(text)] * finished + clauses[::-1]:
        part = text[:end].rstrip(" ,;:")
        # "a table covered" and "a cat in front" were cut from what completes them.
        last = part.rpartition(" ")[2]
        is_open = last in INCOMPLETE_NOUNS or (last.endswith("ed") and last not in (*WHOLE_PARTICIPLES, "bed", "red"))
        needs_more = end < len(text) and is_open
        if not (ends_badly(part) or needs_more or is_bad(split_words(part))):
            return part
    return ""


def insertions(sentence: str, addition: str, start: int = 0) -> Iterator[str]:
    """Yield the sentence with `addition` at each place from `start` on where it might stand."""
    if takes_no_article(split_words(addition)):
        yield f"{sentence} {addition}"
        return
    yield from (f"{sentence} {link} {addition}" for link in ("with", f"with {article_for(addition)}"))
    for gap in re.finditer(r"(\S+)( |$)", sentence[start:]):
        before, after = sentence[: start + gap.end(1)], sentence[start + gap.end(1) :]
        if gap.group(1) in DETERMINERS[:2]:
            before = before.removesuffix(gap.group(1)) + article_for(addition)
        yield f"{before} {addition}{after}"
