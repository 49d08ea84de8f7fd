"""Writes captions into files beside the photos. A photo is never opened for writing."""

import hashlib
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import islice

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from nocrek.captioning.caption import Detection
from nocrek.captioning.drawing import Drawings
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, Stale
from nocrek.library.listing import size_of
from nocrek.library.record import Record
from nocrek.photos.files import PhotoFile
from nocrek.photos.limits import MAX_BYTES
from nocrek.photos.orientation import sidecar_names

LEDGER = ".nocrek-texts"
"""In each folder with text sidecars: digests of the texts that nocrek wrote there. It moves with the folder."""
_MAX_SIDECAR_BYTES = 64 << 20
_S3_THREADS = 16


@retry(retry=retry_if_exception_type(Stale), stop=stop_after_attempt(3), reraise=True)
def _change(file: Location, edit: Callable[[bytes], bytes]) -> bytes:
    """Edit a file, and return its new content. If another program saves it meanwhile, edit what that one wrote."""
    old = file.read_if_there(_MAX_SIDECAR_BYTES)
    try:
        new = edit(old or b"")
    except NocrekError as error:
        raise NocrekError(f"{file}: {error}; it was left as it is") from error
    if new != (old or b""):
        file.write_if_unchanged(new, old)
    return new


class Sidecars:
    """Writes the kinds "xmp" and "txt", and the drawings, for any of `photos`. A failure costs only that file."""

    def __init__(
        self,
        kinds: Collection[str],
        photos: Iterable[PhotoFile],
        tags_only: bool = False,
        drawings: Drawings | None = None,
    ) -> None:
        self._kinds, self._tags_only, self._drawings = kinds, tags_only, drawings
        stems = Counter(_stem(file).casefold() for file in {photo.location for photo in photos}) if kinds else {}
        self._shared_stems = {stem for stem, count in stems.items() if count > 1}
        self.kept: set[str] = set()
        """The sidecars that hold someone else's text in place of the caption."""
        self.problems: list[str] = []

    def write(self, photos: Iterable[tuple[PhotoFile, Record]], at_once: int = 512) -> None:
        waiting = ((photo, record) for photo, record in photos if record.caption is not None)
        while batch := list(islice(waiting, at_once)):
            jobs: list[Callable[[], None]] = []
            folders = defaultdict(list)
            for photo, record in batch:
                if "txt" in self._kinds:
                    folders[photo.location.parent].append((photo, record))
                if "xmp" in self._kinds:
                    jobs += [partial(self._xmp, file, record, photo) for file in (*photo.raws, photo)]
                if self._drawings:
                    jobs.append(partial(self._drawings.write, photo, _detections(record)))
            with ThreadPoolExecutor(_S3_THREADS if batch[0][0].location.on_s3 else 1) as pool:
                for folder, texts in folders.items():
                    self._attempt(partial(self._txt, folder, texts, pool))
                list(pool.map(self._attempt, jobs))

    def _attempt(self, job: Callable[[], object]) -> None:
        try:
            job()
        except NocrekError as error:
            self.problems.append(str(error))

    def _xmp(self, file: PhotoFile, record: Record, shot: PhotoFile) -> None:
        """Write the sidecar of `file`, which is the photo `shot` or one of its RAW files."""
        from nocrek.library.xmp.embedded import read_embedded  # Exiv2 is loaded only for these sidecars.
        from nocrek.library.xmp.sidecar import Labels, updated

        read = cache(partial(file.location.read, MAX_BYTES if file is shot else None))
        embedded = cache(lambda: read_embedded(read()))
        caption, keywords = ("", record.keywords) if self._tags_only else (record.caption or "", record.names)
        identity = (record.sha256 or hashlib.sha256(read()).hexdigest()) if file is shot else size_of(file)
        labels = Labels(caption, keywords, _detections(record), identity, file.orientation)

        def edit(target: Location, hidden: bytes, old: bytes) -> bytes:
            new, is_kept = updated(old, labels, embedded, hidden)
            self.kept.update([str(target)] if is_kept else [])
            return new

        names = [replace(file.location, path=name) for name in sidecar_names(file.location.path)]
        target = next(filter(Location.exists, names[:2]), names[0])
        short, hidden = next(filter(Location.exists, names[2:]), None), b""
        # Lightroom reads only photo.xmp, which in a pair is the RAW file's. Other programs prefer photo.jpg.xmp to it.
        if short and file is (shot.raws or [shot])[0] and _stem(file.location).casefold() not in self._shared_stems:
            hidden = _change(short, partial(edit, short, b""))
        elif short:
            hidden = short.read(_MAX_SIDECAR_BYTES)
        _change(target, partial(edit, target, hidden))

    def _txt(self, folder: Location, photos: Sequence[tuple[PhotoFile, Record]], pool: ThreadPoolExecutor) -> None:
        texts = [", ".join(record.keywords) if self._tags_only else record.caption or "" for _, record in photos]

        def noted(old: bytes) -> bytes:
            pairs = zip(photos, texts, strict=True)
            marks = (mark for (photo, _), text in pairs for mark in _marks(photo, text.encode()))
            return b"".join(mark + b"\n" for mark in dict.fromkeys([*old.split(), *marks]))

        # The ledger comes first, so that a killed run leaves no text that seems to be the user's.
        ours = set(_change(folder / LEDGER, noted).split())
        jobs = (partial(self._write_text, *photo, text, ours) for photo, text in zip(photos, texts, strict=True))
        list(pool.map(self._attempt, jobs))

    def _write_text(self, photo: PhotoFile, record: Record, text: str, ours: set[bytes]) -> None:
        # house.jpg and house.png can't both have house.txt. One that has the long name keeps it.
        target = replace(photo.location, path=f"{photo.location.path}.txt")
        if _stem(photo.location).casefold() not in self._shared_stems and not target.exists():
            target = replace(target, path=f"{_stem(photo.location)}.txt")

        def edit(old: bytes) -> bytes:
            if (found := old.strip()) == text.encode():
                return old
            if found and ours.isdisjoint(_marks(photo, found)) and found not in map(str.encode, record.earlier):
                self.kept.add(str(target))
                return old
            return f"{text}\n".encode()

        _change(target, edit)


def _marks(photo: PhotoFile, text: bytes) -> list[bytes]:
    """Digests of a text with the photo's name and with its size. One still fits after an edit or a renaming."""
    keys = (photo.location.name, size_of(photo))
    return [hashlib.sha256(repr((key, text)).encode()).hexdigest()[:12].encode() for key in keys]


def _stem(photo: Location) -> str:
    return posixpath.splitext(photo.path)[0]


def _detections(record: Record) -> list[Detection]:
    return [replace(Detection(**found), box=tuple(found["box"])) for found in record.detections]
