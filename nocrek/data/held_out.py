"""Keeping chosen words out of training."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.errors import NocrekError
from nocrek.language.words import holds, number_forms, split_words, tidy
from nocrek.vision.regions import Scenes

HeldOutWords = Mapping[str, Sequence[str]]
"""Each class, with the spellings that count as a mention of it."""

# The official list has "busses" and lacks "buses". Mending it would make scores incomparable.
COCO_WORDS: HeldOutWords = {
    "bottle": ("bottle", "bottles"),
    "bus": ("bus", "busses"),
    "couch": ("couch", "couches", "sofa", "sofas"),
    "microwave": ("microwave", "microwaves"),
    "pizza": ("pizza", "pizzas"),
    "racket": ("racket", "rackets", "racquet", "racquets"),
    "suitcase": ("luggage", "luggages", "suitcase", "suitcases"),
    "zebra": ("zebra", "zebras"),
}


def parse_held_out(arguments: Iterable[str]) -> dict[str, list[str]]:
    """Words separated by commas. "dog|puppy" gives a class two spellings, and "coco" is the official eight."""
    classes: dict[str, list[str]] = {}
    for item in (item for argument in arguments for item in argument.split(",") if item.strip()):
        name, *others = [tidy(part).lower() for part in item.split("|")]
        if not all(map(split_words, (name, *others))):
            raise NocrekError(f"held-out word {item!r} has no letters or digits")
        if name == "coco":
            classes |= {word: list(forms) for word, forms in COCO_WORDS.items()}
            continue
        forms = {*COCO_WORDS.get(name, ()), name, *others}
        for spelling in others if name in COCO_WORDS else (name, *others):
            forms |= {" ".join(form) for form in number_forms(spelling)}
        classes[name] = sorted(forms)
    return classes


class LeakFilter:
    """Finds held-out words in text. It is stricter than F1: it knows "buses" and "pizza's"."""

    def __init__(self, held_out: HeldOutWords) -> None:
        self._phrases = {form for forms in held_out.values() for text in forms for form in number_forms(text)}

    def leaks(self, *texts: str) -> bool:
        return any(holds(split_words(text), self._phrases) for text in texts)

    def clean_scenes(self, scenes: Scenes) -> Scenes:
        """A detector knows the held-out classes too."""
        return scenes._replace(detected=[[tag for tag in tags if not self.leaks(tag)] for tags in scenes.detected])

    def clean(self, photos: Sequence[AnnotatedPhoto]) -> tuple[list[AnnotatedPhoto], dict[str, int]]:
        """Drop the photos whose captions leak and the tags that do, and count both."""
        kept, tags_dropped = [], 0
        for photo in photos:
            if not self.leaks(*photo.captions):
                keep = [index for index, tag in enumerate(photo.tags) if not self.leaks(tag)]
                tags_dropped += len(photo.tags) - len(keep)
                boxes = [photo.boxes[index] for index in keep] if photo.boxes else []
                kept.append(replace(photo, tags=[photo.tags[index] for index in keep], boxes=boxes))
        return kept, {"photos_dropped": len(photos) - len(kept), "tags_dropped": tags_dropped}
