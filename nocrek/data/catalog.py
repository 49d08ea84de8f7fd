"""The definitions in datasets/: what to download, and how to prepare it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import ConfigDict, Field
from tqdm import tqdm

from nocrek.common.documents import build
from nocrek.common.records import read_json, read_yaml
from nocrek.common.storage import Location
from nocrek.data.annotations import expecting
from nocrek.data.download import download, unpack
from nocrek.errors import NocrekError
from nocrek.vision.images import decode_image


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

    def fetch(self, folder: Path, photos: bool) -> None:
        with Location.parse(folder).naming_errors():
            for file in (file for file in self.files if photos or not file.photos):
                target = _inside(folder, file.url.rpartition("/")[2])
                download(file.url, target, file.checksum)
                if target.suffix == ".zip":
                    unpack(target)
                if file.photos_into and photos:
                    _fetch_photos(Location.parse(target), _inside(folder, file.photos_into))


def _inside(folder: Path, name: str) -> Path:
    if folder.resolve() not in (folder / name).resolve().parents:
        raise NocrekError(f"{name!r} would not be a file within {folder}")
    return folder / name


def _fetch_photos(listing: Location, folder: Path) -> None:
    def fetch(url: str, target: Path) -> None:
        download(url, target)
        try:
            decode_image(target.read_bytes(), url, at_least=1)
        except NocrekError:
            target.unlink()
            raise

    with expecting(listing, "a list of images with coco_url and file_name"):
        photos = [(image["coco_url"], _inside(folder, image["file_name"])) for image in read_json(listing)["images"]]
    with ThreadPoolExecutor(8) as pool:
        for _ in tqdm(pool.map(lambda photo: fetch(*photo), photos), "Photos", len(photos), leave=False, disable=None):
            pass
