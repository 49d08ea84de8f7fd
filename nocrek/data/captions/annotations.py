"""Reads captioned photos from a file or a folder, and adds what other files say about them."""

import math
import re
from collections.abc import Sequence

from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.data.captions.folders import find_captions, read_folder
from nocrek.data.captions.layouts import has_unique_ids, read_file
from nocrek.data.captions.matching import pair_photos
from nocrek.data.captions.photo import AnnotatedPhoto, expecting, photo_id
from nocrek.errors import NocrekError
from nocrek.language.words import split_words, tidy

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
_UNSPACED_LETTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_LETTERS_A_WORD = 7
"""More than words have on average in these scripts."""


def read_photos(source: Location) -> list[AnnotatedPhoto]:
    """Read a caption file or a folder, in any known layout. Photos without a caption are kept."""
    source = find_captions(source)
    photos, is_test_set = (read_folder(source), False) if source.is_folder() else read_file(source)
    if not has_unique_ids(photos):
        raise NocrekError(f"{source}: two photos have the same id")
    if not (any(photo.captions for photo in with_words(photos)) or (photos and is_test_set)):
        raise NocrekError(f"{source}: holds no captions")
    return photos


def with_words(photos: list[AnnotatedPhoto]) -> list[AnnotatedPhoto]:
    """Drop the captions that hold no word."""
    for photo in photos:
        photo.captions = [caption for caption in photo.captions if split_words(caption)]
    return photos


def spacing_notice(captions: Sequence[str]) -> str | None:
    """Return a warning if many captions are in a script that has no spaces between its words."""
    counts = [(len(_UNSPACED_LETTER.findall(text)), len(text.split())) for text in captions if not text.isascii()]
    unspaced = sum(letters > _LETTERS_A_WORD * words or (words == 1 and letters > 3) for letters, words in counts)
    if unspaced <= len(captions) / 20:
        return None
    return (
        f"{unspaced} of {len(captions)} captions have no spaces between their words, so each sentence counts as one "
        "word, and training and scores mean nothing. Put spaces between the words first, with a segmenter such as "
        "jieba (Chinese), MeCab (Japanese) or PyThaiNLP (Thai)"
    )


def captioned(photos: list[AnnotatedPhoto]) -> list[AnnotatedPhoto]:
    """Return the photos that have a caption, or all photos of a test set that has none."""
    return [photo for photo in photos if photo.captions] or photos


def keep_listed(photos: list[AnnotatedPhoto], source: Location, key: str | None) -> list[AnnotatedPhoto]:
    """Return the photos whose ids a JSON file lists: as a list, as an object's keys, or as either under `key`."""
    listed = read_json(source)
    with expecting(source, "a JSON list of ids"):
        ids = {photo_id(item) for item in (listed[key] if key else listed)}
    if absent := sorted(ids - {name for photo in photos for name in (photo.id, photo.file)}):
        hint = "" if key or absent[0].isdecimal() else "; choose one of its lists with --id-list"
        raise NocrekError(f"{source}: {len(absent)} of its ids have no captions here, such as {absent[0]!r}{hint}")
    return [photo for photo in photos if photo.id in ids or photo.file in ids]


def attach_boxes(photos: list[AnnotatedPhoto], source: Location) -> set[str]:
    """Add the objects of a COCO instances file to the photos. Returns the ids of the photos that it lists."""
    document = read_json(source)
    with expecting(source, "COCO instances JSON"):
        names = {photo_id(category["id"]): tidy(category["name"]) for category in document["categories"]}
        images = {photo_id(image["id"]): image for image in document["images"]}
        files = {key: str(image.get("file_name") or "") for key, image in images.items()}
        pairs = pair_photos({photo.id: photo.file for photo in photos}, files)
        if not pairs:
            ours, theirs = photos[0].file or photos[0].id, next((file or key for key, file in files.items()), "none")
            raise NocrekError(f"{source}: none of its images ({theirs}, ...) is a captioned photo ({ours}, ...)")
        by_their_id = {pairs[photo.id]: photo for photo in photos if photo.id in pairs}
        for note in document["annotations"]:
            if photo := by_their_id.get(key := photo_id(note["image_id"])):
                x, y, w, h = map(float, note["bbox"])
                width, height = float(images[key]["width"]), float(images[key]["height"])
                if not all(map(math.isfinite, (x, y, w, h, width, height))):
                    raise ValueError(f"the size or a box of image {key} is not a number")
                photo.tags.append(names[photo_id(note["category_id"])])
                photo.boxes.append([x / width, y / height, (x + w) / width, (y + h) / height])
    return set(pairs)
