"""A noun's senses, and which of them may be a visible thing."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from nocrek.knowledge.entry import MAX_DEFINITION
from nocrek.language.words import split_words, tidy

_OFFENSIVE_LABEL = re.compile(r"offensive|slur|derogatory|pejorative|vulgar|obscene|racist|sexist|disparaging|taboo")
_OFFENSIVE_GLOSS = re.compile(
    r"\b(slur|(derogatory|offensive|pejorative|vulgar|disparaging|racist|insulting) (term|name|word|epithet)"
    r"|term of (abuse|contempt|disparagement)|contemptible|despicable|promiscuous|prostitute"
    r"|penis|vulva|vagina|testicles?|scrotum|sexual (act|activity|intercourse|context)|explicit sex|fuck\w*|shit\w*)\b",
    re.IGNORECASE,
)
_A_PERSON = re.compile(r"\b(persons?|people|man|men|woman|women|girl|boy|someone|one who|homosexual)\b", re.IGNORECASE)
_NOT_EVERYDAY = re.compile(
    r"obsolete|archaic|dated|historical|rare|uncommon|figurative|slang|informal|colloquial|humorous|poetic|dialect"
    r"|extension|metonym|heraldry|cartomancy|colou?r|misspelling"
)
_ABSTRACT = re.compile(
    r"^(an?|the|any)? ?(\w+ ){0,2}?(act|action|state|quality|process|instance|amount|quantity|contents|unit|period"
    r"|event|sound|colou?r|shade|game|sport|dance|move|style|ability|rank|measure|wave|wood|meat|flesh|fur|symbol)\b"
    r"|^(anything|something|any ?thing)\b",
    re.IGNORECASE,
)
_POINTER = re.compile(
    r"^(?:ellipsis|clipping|abbreviation|initialism|synonym|short|(?:\w+ ){1,3}(?:form|spelling)|plural) (?:of|for) "
    r"(?P<target>[^.(:;]+)[.:;]?\s*(?:\([“\"]?(?P<gloss>[^”\")]+))?",
    re.IGNORECASE,
)
_LEADING_LABEL = re.compile(r"^\(((?:[^()]|\([^()]*\))*)\)\s*")
_ORDER_PENALTY, _LABEL_PENALTY, _ABSTRACT_PENALTY, _PERSON_PENALTY, _HIDDEN_PENALTY = 0.05, 0.15, 0.15, 0.05, 0.03
_CIRCULAR_PENALTY, _LIKENESS_WEIGHT = 0.15, 0.5
_MOST_COMPARED = 8

Likeness = Callable[[str, Sequence[str]], Sequence[float]]
"""Takes a name and definitions. Returns how much each definition looks like photos of the name, as a cosine."""


@dataclass(frozen=True)
class Sense:
    word: str
    """The title of the Wiktionary page that has the sense."""
    text: str
    labels: tuple[str, ...] = ()
    hidden_label: bool = False
    """The REST API shows that a sense has a label, but not which."""
    plural: str = ""

    @classmethod
    def parse(
        cls, word: str, gloss: str, labels: Iterable[str] = (), hidden_label: bool = False, plural: str = ""
    ) -> "Sense":
        text, found = tidy("".join(c if c.isprintable() else " " for c in gloss)), list(labels)
        while match := _LEADING_LABEL.match(text):
            found += [label.strip() for label in match[1].split(",")]
            text = text[match.end() :]
        if match := _POINTER.match(text):  # "Ellipsis of microwave oven" says no more than its target.
            text = ": ".join(part.strip() for part in match.groups() if part)
        return cls(word, text[:MAX_DEFINITION], tuple(dict.fromkeys(found)), hidden_label, plural)

    @property
    def offensive(self) -> bool:
        # A hidden label may be any label, and slurs are glossed as kinds of people.
        return bool(
            _OFFENSIVE_LABEL.search(" ".join(self.labels).lower())
            or _OFFENSIVE_GLOSS.search(self.text)
            or (self.hidden_label and _A_PERSON.search(" ".join(self.text.split()[:8])))
        )

    @property
    def attribution(self) -> str:
        return f"Wiktionary's contributors, CC BY-SA 4.0, https://en.wiktionary.org/wiki/{quote(self.word)}"


def titles(name: str) -> list[str]:
    """List the page titles to try. "Zebra" in a list of classes means "zebra", but "Turkey" has a page too."""
    return list(dict.fromkeys([name.lower(), name]))


def decent(senses: Iterable[Sense]) -> list[Sense]:
    """Drop offensive, empty and repeated senses. The rest keep the dictionary's order."""
    distinct: dict[str, Sense] = {}
    for sense in senses:
        if split_words(sense.text) and not sense.offensive:
            distinct.setdefault(sense.text, sense)
    return list(distinct.values())


def _prior(name: str, place: int, sense: Sense) -> float:
    return -(
        _ORDER_PENALTY * place**0.5
        + _LABEL_PENALTY * bool(_NOT_EVERYDAY.search(" ".join(sense.labels).lower()))
        + _ABSTRACT_PENALTY * bool(_ABSTRACT.search(sense.text))
        + _PERSON_PENALTY * bool(_A_PERSON.search(" ".join(sense.text.split()[:4])))
        + _HIDDEN_PENALTY * sense.hidden_label
        # Such a gloss is like the name whatever it means: "a signal flag".
        + _CIRCULAR_PENALTY * (name.lower() in sense.text.lower())
    )


def most_visible(name: str, senses: Sequence[Sense], likeness: Likeness) -> int:
    """Return the index of the sense that photos of the name most likely show."""
    priors = {place: _prior(name, place, sense) for place, sense in enumerate(senses)}
    places = sorted(priors, key=priors.__getitem__, reverse=True)[:_MOST_COMPARED]
    if len(places) == 1:
        return places[0]
    cosines = dict(zip(places, likeness(name, [senses[place].text for place in places]), strict=True))
    return max(places, key=lambda place: _LIKENESS_WEIGHT * cosines[place] + priors[place])
