"""CHAIR (Rohrbach et al., 2018): how often captions name objects that are not there."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from nocrek.common.records import read_text
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.language.words import Phrase, find_phrases, number_forms, split_words

_BUILT_IN = Path(__file__).with_name("coco_objects.txt")
_NO_OBJECTS = ("train track", "toilet paper", "ski slope", "ski lift", "ski pole")


class Objects:
    """The objects that CHAIR looks for. Each line of `source` has a class and its other names, with commas between."""

    def __init__(self, source: Location | None = None) -> None:
        source = source or Location.parse(_BUILT_IN)
        lines = [[name.strip() for name in line.split(",")] for line in read_text(source).splitlines() if line.strip()]
        if not lines:
            raise NocrekError(f"{source}: names no objects")
        self.classes = [names[0] for names in lines]
        self._by_phrase: dict[Phrase, str] = {
            form: names[0] for names in (["", *_NO_OBJECTS], *lines) for name in names for form in number_forms(name)
        }
        self._longest = max(map(len, self._by_phrase))

    def named(self, texts: Iterable[str]) -> list[str]:
        found = (match for text in texts for match in find_phrases(split_words(text), self._by_phrase, self._longest))
        return [self._by_phrase[phrase] for _, phrase in found if self._by_phrase[phrase]]

    def count(self, caption: str, references: Sequence[str], tags: Sequence[str]) -> tuple[int, int]:
        """Count the objects that the caption invents, and all that it names."""
        present, said = set(self.named([*references, *tags])), self.named([caption])
        return sum(name not in present for name in said), len(said)
