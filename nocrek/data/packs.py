"""Photos that are packed together with their captions: WebDataset's tar files, and Parquet files as on the Hub."""

import hashlib
import io
import posixpath
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nocrek.common.folders import is_hidden, read_tree
from nocrek.common.records import Upload, read_json, read_text
from nocrek.common.rows import object_rows
from nocrek.common.storage import Location
from nocrek.data.captions.layouts import FIELDS, is_parquet, photos_of_rows
from nocrek.data.captions.photo import AnnotatedPhoto, split_of_file, split_of_path
from nocrek.data.sources import PhotoSource
from nocrek.errors import NocrekError, reason
from nocrek.photos.images import decode_image
from nocrek.photos.limits import MAX_BYTES
from nocrek.photos.suffixes import is_photo, suffix_of

_TARS = (".tar", ".tar.gz", ".tgz")
_PHOTO_COLUMNS = ("image", "img", "photo", "jpg", "jpeg", "png", "webp", "image_bytes", "bytes")
_CARD_PICTURES = 16
_ROWS_AT_ONCE = 32
_BUFFER = 1 << 20

_Sample = tuple[str, int, bytes, dict[str, Any]]
"""A photo's name, its place in the pack, its bytes, and the fields that come with it."""


@dataclass
class PackIndex:
    """What one pack holds. A photo's `file` is the pack's name, its place in the pack, and its own name."""

    name: str
    photos: list[AnnotatedPhoto] = field(default_factory=list)
    sources: dict[str, PhotoSource | NocrekError] = field(default_factory=dict)
    """By `file`."""


def find_packs(source: Location) -> tuple[Location, list[str]]:
    """Return a folder and the packs in it. There are none if `source` is a file of captions or a folder of photos."""
    if not source.is_folder():
        return source.parent, [source.name] if _is_pack(source) else []
    tree = read_tree(source)
    packs = [name for name, file in tree.files.items() if not is_hidden(name) and _is_pack(file)]
    # A folder of photos may hold a backup, and a Hub data set's card may have a few pictures.
    if len(packs) + (_CARD_PICTURES if "README.md" in tree.files else 0) <= sum(map(is_photo, tree.files)):
        return source, []
    for name, cause in tree.unreadable.items() if packs else ():
        raise NocrekError(f"{source / name}: this folder can't be read: {cause}")
    return source, packs


def index_pack(folder: Location, name: str) -> PackIndex:
    """Read a pack's captions, and check that its photos decode."""
    pack, index, items, files = folder / name, PackIndex(name), [], dict[object, str]()
    with _opened(pack) as stream:
        for key, place, data, fields in _rows(stream) if is_parquet(pack) else _members(stream, pack):
            # A table may repeat a photo for each of its captions.
            digest = hashlib.sha256(data).hexdigest()
            file = files.setdefault((digest, key, str(fields.get("split"))), f"{name}/{place}/{key or 'image'}")
            items.append((f"{pack}, {key or f'row {place + 1}'}", fields, file))
            if file not in index.sources:
                try:
                    decode_image(data, items[-1][0], at_least=1)
                    index.sources[file] = PhotoSource(digest, pack=name, place=place, size=len(data))
                except NocrekError as error:
                    index.sources[file] = error
    if not items:
        raise NocrekError(f"{pack}: holds no photos")
    rows = object_rows([(where, fields | {"image": file}) for where, fields, file in items], pack, FIELDS, ("caption",))
    split = split_of_path(posixpath.dirname(name)) or split_of_file(pack.name)
    for photo in photos_of_rows(rows):
        tags = [tag for tag in photo.tags if not tag.isdecimal()]  # The Hub keeps a class as its number.
        key = photo.file.removeprefix(f"{name}/").partition("/")[2] if photo.id == photo.file else photo.id
        index.photos.append(replace(photo, id=key, tags=tags, split=photo.split or split))
    return index


def read_packed(pack: Location, sources: Sequence[PhotoSource]) -> Iterator[bytes]:
    """Yield the bytes of some of a pack's photos. `sources` must be in the pack's order."""
    with _opened(pack) as stream:
        if is_parquet(pack):
            yield from (data for _, _, data, _ in _rows(stream, [source.place for source in sources]))
            return
        with tarfile.open(fileobj=stream) as archive:
            for source in sources:
                archive.fileobj.seek(source.place)
                yield archive.fileobj.read(source.size)


@contextmanager
def _opened(pack: Location) -> Iterator[Any]:
    with pack.naming_errors():
        file = pack.filesystem.open_input_file(pack.path)
    try:
        # A tar file is read in small pieces, each of which would be a request to S3.
        with file if is_parquet(pack) else io.BufferedReader(file, _BUFFER) as stream:
            yield stream
    except (tarfile.TarError, pa.ArrowException, zlib.error, EOFError, OSError) as error:
        raise NocrekError(f"{pack}: damaged or cut short: {reason(error)}") from error


def _is_pack(file: Location) -> bool:
    if is_parquet(file):
        with _opened(file) as stream:
            return _photo_column(pq.read_schema(stream)) is not None
    return file.name.lower().endswith(_TARS)


def _photo_column(schema: pa.Schema) -> str | None:
    """The Hub keeps a photo as {bytes, path} under any name. Plain bytes count only under a telling name."""
    pairs = [column.name for column in schema if pa.types.is_struct(column.type) and "bytes" in column.type.names]
    plain = [column.name for column in schema if column.type in (pa.binary(), pa.large_binary())]
    by_name = {name.lower(): name for name in (*pairs, *plain)}
    return next(iter([by_name[name] for name in _PHOTO_COLUMNS if name in by_name] or pairs), None)


def _rows(stream: Any, places: Sequence[int] | None = None) -> Iterator[_Sample]:
    """Yield a Parquet file's rows, or only the photos at `places`. Row groups without any of those are not read."""
    file, start = pq.ParquetFile(stream, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True), 0
    column = _photo_column(file.schema_arrow)
    for group in range(file.num_row_groups):
        end = start + file.metadata.row_group(group).num_rows
        wanted = set(range(start, end) if places is None else (place for place in places if start <= place < end))
        batches = file.iter_batches(_ROWS_AT_ONCE, [group], None if places is None else [column]) if wanted else ()
        for place, row in enumerate((row for batch in batches for row in batch.to_pylist()), start):
            if place in wanted:
                photo = cell if isinstance(cell := row.pop(column), dict) else {"bytes": cell}
                fields = {key: value for key, value in row.items() if not isinstance(value, bytes)}
                yield posixpath.basename(photo.get("path") or ""), place, photo["bytes"] or b"", fields
                wanted.remove(place)
                if not wanted:
                    break
        start = end


def _members(stream: Any, pack: Location) -> Iterator[_Sample]:
    """Yield a tar file's photos. The files of a sample have the same name, up to their suffixes.

    A sample's fields are filled in as its files come, which may be after its photo was yielded.
    """
    fields = defaultdict[str, dict[str, Any]](dict)
    with tarfile.open(fileobj=stream) as archive:
        for member in (member for member in archive if member.isfile() and not is_hidden(member.name)):
            name, suffix = posixpath.normpath(member.name), suffix_of(member.name)
            key = posixpath.splitext(name)[0]
            if not (is_photo(name) or suffix in (".json", ".txt", ".caption")):
                continue
            if member.size > MAX_BYTES:
                raise NocrekError(f"{pack}, {name}: larger than the limit of {MAX_BYTES >> 20} MB")
            file = Upload(f"{pack}, {name}", archive.extractfile(member).read())  # type: ignore[union-attr]
            if is_photo(name):
                yield name, member.offset_data, file.data, fields[key]
            elif suffix != ".json":
                fields[key]["caption"] = read_text(file).splitlines()
            elif isinstance(described := read_json(file), dict):
                fields[key].update(described | fields[key])
        archive.fileobj.seek(archive.offset)  # tarfile stops silently at a damaged or missing header.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it does not end as a tar file does")
