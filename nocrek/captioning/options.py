"""What a user asks of a caption, checked but not yet resolved against the knowledge."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real

from nocrek.errors import NocrekError
from nocrek.knowledge.fields import checked_name
from nocrek.language.words import split_words

MAX_ALTERNATIVES = 10
MAX_CONSTRAINTS = 3
MAX_FORBIDDEN = 200
MAX_SUBSET = 1000
MAX_TAGS = 200


@dataclass(frozen=True)
class CaptionOptions:
    require: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    vocabulary: tuple[str, ...] | None = None
    """The only entries that may be retrieved."""
    force: bool = True
    tags: tuple[str, ...] | None = None
    """The things in the photo, once for each instance, in place of the detector's."""
    min_confidence: float | None = None
    """The least confidence with which a name is said. None: a default for entries with photos, and none for others."""
    alternatives: int = 0
    """How many of the best different captions are listed."""

    @classmethod
    def checked(
        cls,
        require: Iterable[str],
        forbid: Iterable[str],
        vocabulary: Iterable[str] | None,
        force: bool,
        tags: Iterable[str] | None = None,
        min_confidence: float | None = None,
        alternatives: int = 0,
    ) -> "CaptionOptions":
        if not (isinstance(alternatives, Integral) and 0 <= alternatives <= MAX_ALTERNATIVES):
            limit = f"a whole number from 0 to {MAX_ALTERNATIVES}"
            raise NocrekError(f"the number of alternatives must be {limit}, not {alternatives!r:.40}")
        if min_confidence is not None and not (isinstance(min_confidence, Real) and 0 <= min_confidence <= 1):
            raise NocrekError(f"the least confidence must be a number from 0 to 1, not {min_confidence!r:.40}")
        subset = None if vocabulary is None else tuple(dict.fromkeys(_names(vocabulary, "vocabulary")))
        if subset and len(subset) > MAX_SUBSET:
            raise NocrekError(f"a subset of the vocabulary can have at most {MAX_SUBSET} words, not {len(subset)}")
        things = None if tags is None else tuple(_names(tags, "tag"))
        if things and len(things) > MAX_TAGS:
            raise NocrekError(f"at most {MAX_TAGS} tags can be given, not {len(things)}")
        required = _distinct(require, "required", MAX_CONSTRAINTS)
        forbidden = _distinct(forbid, "forbidden", MAX_FORBIDDEN)
        return cls(required, forbidden, subset, force, things, min_confidence, int(alternatives))


def _names(words: Iterable[str], what: str) -> list[str]:
    return [checked_name(word, f"{what} word") for word in ([words] if isinstance(words, str) else words)]


def _distinct(words: Iterable[str], what: str, limit: int) -> tuple[str, ...]:
    distinct = tuple({split_words(word): word for word in _names(words, what)}.values())
    if len(distinct) > limit:
        raise NocrekError(f"at most {limit} words can be {what}, not {len(distinct)}")
    return distinct
