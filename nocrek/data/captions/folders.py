"""Finds the captions in a folder of photos, and the photos that a caption file names."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from nocrek.common.folders import files_in
from nocrek.common.records import read_text
from nocrek.common.storage import Location
from nocrek.data.captions.layouts import has_unique_ids, named_by_file, read_file
from nocrek.data.captions.photo import AnnotatedPhoto, split_of_file, split_of_path
from nocrek.errors import NocrekError
from nocrek.language.words import tidy
from nocrek.photos.suffixes import is_photo

METADATA = r"metadata\.(csv|jsonl|parquet)"
_TABLES = (METADATA, r"(?!dataset_infos?\.json)[^.~].*\.(csv|tsv|jsonl|json)", r"captions\.txt|[^.~].*\.token(\.txt)?")
"""The names of caption files, the surest first."""
_SIDECARS = (".txt", ".caption")
_PHOTO_FOLDERS = ("images", "Images", "Flicker8k_Dataset", "flickr30k_images", "flickr30k-images")


def find_captions(source: Location) -> Location:
    """Return a folder's one file of captions, if it has exactly one. Otherwise return `source`."""
    tables = _tables(source.children()) if source.is_folder() else []
    return source / tables[0] if len(tables) == 1 else source


def _tables(names: Sequence[str]) -> list[str]:
    of_photos = {posixpath.splitext(name)[0] for name in names if is_photo(name)}
    others = [name for name in names if not is_photo(stem := posixpath.splitext(name)[0]) and stem not in of_photos]
    for pattern in _TABLES:
        if tables := [name for name in others if re.fullmatch(pattern, name.lower())]:
            return tables
    return []


def read_folder(folder: Location) -> list[AnnotatedPhoto]:
    """Read a caption file for each split or subfolder, or else a text file beside each photo."""
    files = files_in(folder)
    by_folder: dict[str, list[str]] = {}
    for file in files:
        by_folder.setdefault(posixpath.dirname(file), []).append(posixpath.basename(file))
    at_top = _tables(by_folder.pop("", []))
    splits = [split_of_file(name) for name in at_top]
    tables = at_top if all(splits) and len(set(splits)) == len(splits) else []
    for below, names in by_folder.items() if not tables else ():
        found = _tables(names)
        if split_of_path(below) or (found and re.fullmatch(METADATA, found[0].lower())):
            if len(found) > 1:
                raise NocrekError(
                    f"{folder / below}: holds {len(found)} CSV or JSON files; name the one with the captions"
                )
            tables += [f"{below}/{name}" for name in found]
    if photos := _from_tables(folder, tables) or _from_sidecars(folder, files):
        return photos
    if at_top:
        raise NocrekError(f"{folder}: holds {len(at_top)} CSV or JSON files; name the one with the captions")
    raise NocrekError(f"{folder}: holds no CSV or JSON file of captions, and no .txt file beside a photo")


def _from_tables(folder: Location, tables: Sequence[str]) -> list[AnnotatedPhoto]:
    photos = []
    for table in tables:
        below, name = posixpath.split(table)
        for photo in read_file(folder / table)[0]:
            file = posixpath.normpath(posixpath.join(below, photo.file)) if photo.file else ""
            photo.id = file if photo.id == photo.file else photo.id
            photo.file, photo.split = file, photo.split or split_of_path(below) or split_of_file(name)
            photos.append(photo)
    return photos if has_unique_ids(photos) else named_by_file(photos)


def _from_sidecars(folder: Location, files: Sequence[str]) -> list[AnnotatedPhoto]:
    """Each line of house.txt, or of house.jpg.txt, is a caption of house.jpg."""
    texts = {stem: file for file in files for stem, suffix in [posixpath.splitext(file)] if suffix.lower() in _SIDECARS}

    def read(file: str) -> AnnotatedPhoto:
        sidecar = texts.get(file) or texts.get(posixpath.splitext(file)[0])
        lines = read_text(folder / sidecar).splitlines() if sidecar else []
        # Lines of numbers alone are boxes, as YOLO keeps them.
        captions = [tidy(line) for line in lines if re.search(r"[^\W\d_]", line)]
        return AnnotatedPhoto(file, file, captions, split=split_of_path(posixpath.dirname(file)))

    with ThreadPoolExecutor(16 if folder.on_s3 else 1) as pool:
        photos = list(pool.map(read, filter(is_photo, files)))
    return photos if any(photo.captions for photo in photos) else []


def locate_photos(photos: Sequence[AnnotatedPhoto], images: Location, say: Callable[[str], None]) -> None:
    """Mend the paths of public sets whose archives unpack to other folders than their captions name.

    TextCaps says train/ and unpacks to train_images/. The Flickr sets name no folder.
    """
    names = Counter(posixpath.basename(photo.file) for photo in photos)
    by_folder: dict[str, list[AnnotatedPhoto]] = {}
    for photo in photos:
        by_folder.setdefault(posixpath.dirname(photo.file), []).append(photo)
    for named, group in by_folder.items():
        files = [posixpath.basename(photo.file) for photo in group]
        if named and ((images / named).is_folder() or any(names[file] > 1 for file in files)):
            continue
        for other in (f"{named}_images", "") if named else ("", *_PHOTO_FOLDERS):
            if all(files) and any((images / posixpath.join(other, file)).exists() for file in files[:20]):
                if other != named:
                    say(f"Reading {len(group)} photo(s) from {images / other}")
                    for photo, file in zip(group, files, strict=True):
                        photo.file = posixpath.join(other, file)
                break
        _find_renamed(group, images, say)


def _find_renamed(photos: Sequence[AnnotatedPhoto], images: Location, say: Callable[[str], None]) -> None:
    """Label Studio calls "my photo (1).jpg" "my_photo_1.jpg", and keeps it as "3f2a9c1e-my_photo_1.jpg"."""
    folder, wanted = posixpath.dirname(photos[0].file), {posixpath.basename(photo.file): photo for photo in photos}
    present = set((images / folder).children() if (images / folder).is_folder() else ())
    candidates: dict[str, list[str]] = {}
    for name in present.difference(wanted):
        candidates.setdefault(re.sub(r"^[0-9a-f]{8}-|[^-\w.]", "", tidy(name).replace(" ", "_")), []).append(name)
    if renamed := [name for name in wanted if name not in present and len(candidates.get(name, ())) == 1]:
        say(f"Reading {len(renamed)} photo(s) under another name, such as {renamed[0]} as {candidates[renamed[0]][0]}")
    for name in renamed:
        wanted[name].file = posixpath.join(folder, candidates[name][0])
