"""Reads text, JSON and YAML files, however they were saved."""

import codecs
import io
import json
import re
from dataclasses import dataclass
from typing import Any

import yaml
from bs4 import UnicodeDammit
from xopen import xopen

from nocrek.common.markup import without_fence
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason

MAX_FILE_BYTES = 2 << 30
# Bytes that show a file to be UTF-8, at least in part. Left out are those that Windows-1252 text holds by chance,
# where a word that ends in É, ß, à, è or é meets punctuation.
_UTF8 = re.compile(
    rb"[\xc2-\xc8][\x80-\xbf]|(?:[\xca-\xde][\x80-\xbf]){2}"
    rb"|[\xe1-\xe7\xea-\xf4][\x80-\xbf]{2}|(?:[\xe0-\xef][\x80-\xbf]{2}){2}"
)


@dataclass(frozen=True)
class Upload:
    """A file that is already in memory."""

    name: str
    data: bytes

    def __str__(self) -> str:
        return self.name


Source = Location | Upload


def read_bytes(source: Source) -> bytes:
    """Return a file's bytes, unpacked if it is gzip, bzip2, xz or Zstandard. Uploads stay packed, to bound memory."""
    if isinstance(source, Upload):
        return source.data
    packed = io.BytesIO(source.read(MAX_FILE_BYTES))
    try:
        with xopen(packed, "rb", threads=0) as stream:
            unpacked = io.BytesIO()
            while unpacked.tell() <= MAX_FILE_BYTES and (block := stream.read(1 << 24)):
                unpacked.write(block)
    except Exception as error:  # Each decompressor has errors of its own.
        raise NocrekError(f"{source}: can't be unpacked: {reason(error)}") from error
    if unpacked.tell() > MAX_FILE_BYTES:
        raise NocrekError(f"{source}: unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MB")
    return unpacked.getvalue()


def read_text(source: Source) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252."""
    data = read_bytes(source)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise NocrekError(f"{source}: this is a workbook or archive, not text; save it as CSV")
    if data in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ""
    # A fixed order, because statistical detectors misread short files: they take UTF-8's "€5" for "â‚¬5".
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "windows-1252", "latin-1"])
    return _checked(decoded, data, source)


def _checked(decoded: UnicodeDammit, data: bytes, source: Source) -> str:
    """Refuse what no encoding reads right: binary data, and UTF-8 into which a Windows character was pasted."""
    text = (decoded.unicode_markup or "").lstrip("\ufeff").rstrip("\x1a")
    if "\0" in text:
        raise NocrekError(f"{source}: not text in UTF-8, UTF-16 or Windows-1252")
    if decoded.original_encoding == "latin-1" or (decoded.original_encoding == "windows-1252" and _UTF8.search(data)):
        line = len(re.split(r"\r\n?|\n", data.decode(errors="replace").partition("\ufffd")[0]))
        cause = "a character here is not UTF-8, and the file is not Windows-1252 either"
        raise NocrekError(f"{source}, line {line}: {cause}; type it again, or save the file as UTF-8")
    return text


def read_json(source: Source) -> Any:
    return parse_json(without_fence(read_text(source), source), source)


class _UniqueKeys(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.YAMLError(f"the key {repeated[0]!r} is given twice")
        return super().construct_mapping(node, deep)


def read_yaml(source: Source, unique_keys: bool = False) -> Any:
    try:
        return yaml.load(read_text(source), _UniqueKeys if unique_keys else yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise NocrekError(f"{source}: not valid YAML: {' '.join(str(error).split())[:200]}") from error


def parse_json(text: str, source: Source) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise NocrekError(f"{source}, line {error.lineno}: not valid JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise NocrekError(f"{source}: the JSON is nested too deeply or holds an endless number") from error
