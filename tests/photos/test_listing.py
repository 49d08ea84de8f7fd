"""No photo is passed over in silence, and no thumbnail is taken for a photo."""

import os
from pathlib import Path

import pytest

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.photos.files import find_photos, list_photos

SIDECAR = '<RDF xmlns:tiff="http://ns.adobe.com/tiff/1.0/"><Description {}/></RDF>'


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names_in(root):
    return [Path(photo.path).relative_to(root).as_posix() for photo in list_photos(root).photos]


def test_photo_programs_previews_are_no_photos(tmp_path):
    originals = ["A.photoslibrary/originals/1", "B.aplibrary/Masters", "C.cocatalog/Originals", "Cache", "CaptureOne"]
    originals += ["D.lrlibrary/ab12/originals", "Previews", "Thumbnails", "resources/derivatives", "thumbs"]
    previews = [
        "A.photoslibrary/resources/derivatives",
        "B.aplibrary/Previews",
        "C.cocatalog/Cache",
        "iPod Photo Cache",
    ]
    previews += ["CaptureOne/Cache/Proxies", "D.lrlibrary/ab12/previews", "My Smart Previews.lrdata/1", ".dtrash"]
    previews += ["thumbs/0c5b3a52-7e1d-4f0a-9b1c-2d3e4f5a6b7c/0c", "storage/cache", "PRIVATE/M4ROOT/THMBNL"]
    make(tmp_path, *(f"{folder}/a.jpg" for folder in originals + previews))
    assert names_in(tmp_path) == [f"{folder}/a.jpg" for folder in originals]
    assert names_in(tmp_path / "A.photoslibrary") == ["originals/1/a.jpg"]


def test_links_are_followed_once_and_loops_not_at_all(tmp_path):
    make(tmp_path, "photos/z/a.jpg", "disk/b.jpg", "elsewhere/c.jpg")
    links = {"photos/trip": "../disk", "photos/alias": "z", "photos/up": "..", "disk/back": "../photos", "disk/in": "."}
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    assert names_in(tmp_path / "photos") == ["trip/b.jpg", "z/a.jpg"]
    assert find_photos(tmp_path / "photos")[0].location == Location.parse(tmp_path / "disk/b.jpg")


def test_a_folder_that_cant_be_read_is_named(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if path.endswith("locked"):  # File modes would not stop root.
            raise PermissionError(13, "Permission denied")
        return real(path)

    make(tmp_path, "a.jpg", "locked/b.jpg")
    (tmp_path / "unmounted").symlink_to("nowhere")
    monkeypatch.setattr(os, "scandir", scandir)
    listing = list_photos(tmp_path)
    assert listing.folders == {Location.parse(tmp_path): 3}
    assert listing.unreadable == {
        str(tmp_path / "locked"): "Permission denied",
        str(tmp_path / "unmounted"): "No such file or directory",
    }
    with pytest.raises(NocrekError, match="locked: this folder can't be read: Permission denied"):
        find_photos(tmp_path)


def test_pictures_that_are_not_read_are_counted_and_named(tmp_path):
    make(tmp_path, "a.JPE", "b.psd", "c.PSD", ".d.jpg", "._a.JPE", "notes.txt", "film.mp4")
    for name in ("download", "film.THM"):
        (tmp_path / name).write_bytes(b"\xff\xd8\xff\xe0")
    assert [note.replace(f"{tmp_path}/", "") for note in list_photos(tmp_path).notes()] == [
        "passed over 1 file(s), since they are hidden: .d.jpg",
        "passed over 2 file(s), since the type .psd is not read: b.psd, c.PSD",
        "passed over 1 file(s), since their names lack a photo's suffix: download",
    ]


def test_a_raw_file_goes_with_its_jpeg(tmp_path):
    make(tmp_path, "a.CR3", "a.JPG", "a.dng", "b.nef", "b.png", "more/a.arw")
    found = {photo.location.name: [raw.location.name for raw in photo.raws] for photo in find_photos(tmp_path)}
    assert found == {"a.JPG": ["a.CR3", "a.dng"], "b.nef": [], "b.png": [], "a.arw": []}


def test_only_a_sidecars_orientation_changes_the_stamp(tmp_path):
    make(tmp_path, "a.jpg")
    stamps = []
    for text in ("<broken", SIDECAR.format(""), *(SIDECAR.format(f'tiff:Orientation="{n}"') for n in (0, 6, 8))):
        (tmp_path / "a.jpg.xmp").write_text(text)
        assert find_photos(tmp_path) == find_photos(tmp_path / "a.jpg")
        stamps.append(find_photos(tmp_path)[0].stamp)
    assert stamps[0] == stamps[1] == stamps[2] and len(set(stamps)) == 3


def test_a_bucket_is_listed_by_the_same_rules(bucket):
    root = Location.parse(bucket) / "My.photoslibrary"
    for name in ("originals/a.jpg", "originals/a.nef", "originals/b.psd", "resources/c.jpg", "originals/@eaDir/d.jpg"):
        (root / name).write(b"x")
    (root / "originals/a.xmp").write(SIDECAR.format('tiff:Orientation="6"').encode())
    listing = list_photos(str(root))
    assert [(photo.location.name, photo.orientation, len(photo.raws)) for photo in listing.photos] == [("a.jpg", 6, 1)]
    assert find_photos(listing.photos[0].path)[0].orientation == 6
    assert list(listing.passed_over.values()) == [[f"{root}/originals/b.psd"]]
