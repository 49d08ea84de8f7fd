"""The definitions in datasets/: what to download, and how to prepare it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field

from nocrek.common.documents import build
from nocrek.common.records import read_json, read_yaml
from nocrek.common.storage import Location
from nocrek.data.captions.photo import expecting
from nocrek.data.download import download, download_photos, unpack
from nocrek.errors import NocrekError


@dataclass(frozen=True)
class File:
    __pydantic_config__: ClassVar = ConfigDict(extra="forbid")

    url: str
    checksum: Annotated[str, Field(pattern="^$|^(md5|sha256):[0-9a-f]+$")] = ""
    photos: bool = False
    """Not needed by those who have features."""
    photos_into: str = ""
    """A folder for the photos that this JSON lists by coco_url and file_name."""


@dataclass(frozen=True)
class Dataset:
    __pydantic_config__: ClassVar = ConfigDict(extra="forbid")

    credit: str
    files: list[File]
    prepare: list[str]
    """Arguments of `nocrek prepare`, with {folder} for the download's."""

    @classmethod
    def read(cls, source: Location) -> "Dataset":
        return build(cls, read_yaml(source), source)

    def fetch(self, folder: Path, photos: bool) -> list[str]:
        """Download and unpack the files. Returns a message for each photo that is gone or damaged at the source."""
        problems = []
        with Location.parse(folder).naming_errors():
            for file in (file for file in self.files if photos or not file.photos):
                target = _inside(folder, file.url.rpartition("/")[2])
                download(file.url, target, file.checksum)
                if target.suffix == ".zip":
                    unpack(target)
                if file.photos_into and photos:
                    listed = _listed_photos(Location.parse(target), _inside(folder, file.photos_into))
                    problems += download_photos(listed)
        return problems


def _inside(folder: Path, name: str) -> Path:
    if folder.resolve() not in (folder / name).resolve().parents:
        raise NocrekError(f"{name!r} would not be a file within {folder}")
    return folder / name


def _listed_photos(listing: Location, folder: Path) -> list[tuple[str, Path]]:
    with expecting(listing, "a list of images with coco_url and file_name"):
        return [(image["coco_url"], _inside(folder, image["file_name"])) for image in read_json(listing)["images"]]
