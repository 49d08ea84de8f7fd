"""XMP sidecars, as ExifTool reads them."""

import json
import os
import shutil
import sqlite3
import subprocess
from functools import partial
from pathlib import Path
from random import Random

import pytest
from conftest import missing
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from PIL import Image, ImageOps

from nocrek import NocrekError
from nocrek.library.record import Record
from nocrek.library.sidecars import Sidecars
from nocrek.library.xmp.document import NAMESPACES, Document
from nocrek.library.xmp.embedded import Embedded, read_embedded
from nocrek.library.xmp.sidecar import Labels, updated
from nocrek.photos.files import find_photos, photo_file

NAME = 'Café "<Luna>" & Co ]]>'
# In darktable's style: properties as attributes, and a history of its own.
DEVELOPED = """<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
 <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:darktable="http://darktable.sf.net/"
   xmlns:dc="http://purl.org/dc/elements/1.1/" xmp:Rating="4" xmp:Label="two&#xA;lines" {attribute}>
  <darktable:history><rdf:Seq><rdf:li darktable:operation="exposure" darktable:enabled="1"/></rdf:Seq></darktable:history>
  {element}
 </rdf:Description>
</rdf:RDF></x:xmpmeta>"""  # noqa: E501
GERMAN = '<dc:description><rdf:Alt><rdf:li xml:lang="de">Mein Hund</rdf:li></rdf:Alt></dc:description>'
BLANK = '<dc:description><rdf:Alt><rdf:li xml:lang="x-default"/></rdf:Alt></dc:description><dc:subject/>'


@pytest.fixture(scope="module")
def exiftool():
    program = shutil.which("exiftool") or missing("ExifTool")
    # One process serves all calls, since each start would take a fifth of a second.
    command = [program, "-stay_open", "True", "-@", "-", "-common_args", "-overwrite_original"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def run(*arguments):
            print(*arguments, "-execute", sep="\n", file=process.stdin, flush=True)
            return "".join(iter(process.stdout.readline, "{ready}\n"))

        yield run
        process.communicate("-stay_open\nFalse\n")


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (40, 20), "teal").save(tmp_path / "a.jpg")
    return tmp_path / "a.jpg"


@pytest.fixture
def sidecar(photo):
    return photo.with_name("a.jpg.xmp")


@pytest.fixture
def tags(exiftool, sidecar):
    def read(file=sidecar):
        (found,) = json.loads(exiftool("-json", "-G1", "-struct", "-XMP:all", "-validate", "-warning", file))
        return {name: value for name, value in found.items() if not name.startswith(("Source", "XMP-nocrek", "XMP-x:"))}

    return read


def write(sidecar, caption, *names, boxes=()):
    detections = [{"name": name, "id": "", "kind": "cat", "confidence": 0.9, "box": box} for name, box in boxes]
    record = Record("", caption=caption, mentions=[{"name": name} for name in names], detections=detections)
    sidecars = Sidecars(["xmp"], [])
    sidecars.write([(photo_file(sidecar.with_suffix("")), record)])
    assert sidecars.problems == []
    return sidecars


def test_a_new_sidecar_is_valid_and_follows_the_caption(sidecar, tags):
    write(sidecar, f"{NAME} on a sofa", NAME, "A|B", NAME)
    assert tags() == {
        "ExifTool:Validate": "OK",
        "XMP-dc:Description": f"{NAME} on a sofa",
        "XMP-dc:Subject": [NAME, "A|B"],
        "XMP-lr:HierarchicalSubject": [NAME, "A¦B"],
    }
    write(sidecar, "a dog on a sofa")
    assert tags() == {"ExifTool:Validate": "OK", "XMP-dc:Description": "a dog on a sofa"}


def test_what_a_user_writes_or_deletes_stays_so(exiftool, sidecar, tags):
    exiftool("-Rating=4", "-Subject=Rex", "-Subject=holiday", "-HierarchicalSubject=pets|Rex", sidecar)
    sidecar.chmod(0o660)
    original = tags()
    write(sidecar, "Luna, Max and Rex", "Luna", "Max", "Rex")
    ours = {"XMP-dc:Description": "Luna, Max and Rex", "XMP-dc:Subject": ["Rex", "holiday", "Luna", "Max"]}
    ours["XMP-lr:HierarchicalSubject"] = ["pets|Rex", "Luna", "Max"]
    assert (tags(), sidecar.stat().st_mode & 0o777) == (original | ours, 0o660)

    exiftool("-Subject-=Luna", "-Description=Our dogs", sidecar)
    write(sidecar, "Luna, Max and Rex", "Luna", "Max", "Rex")
    assert tags()["XMP-lr:HierarchicalSubject"] == ["pets|Rex", "Max"]
    edited = sidecar.stat().st_ino
    write(sidecar, "Luna, Max and Rex", "Luna", "Max", "Rex")
    assert sidecar.stat().st_ino == edited
    assert write(sidecar, "Luna and a dog", "Luna").kept == {str(sidecar)}
    assert tags() == original | {"XMP-dc:Description": "Our dogs"}


@pytest.mark.parametrize(
    ("attribute", "element", "encoding", "is_kept"),
    [("", BLANK, "UTF-16", False), ('dc:description="My dog"', "", "UTF-8", True), ("", GERMAN, "UTF-8", True)],
)
def test_other_programs_fields_are_kept(sidecar, tags, attribute, element, encoding, is_kept):
    text = DEVELOPED.format(attribute=attribute, element=element)
    sidecar.write_text(text)
    original = tags()
    sidecar.write_bytes(text.replace("UTF-8", encoding).encode(encoding))
    write(sidecar, "Luna asleep", "Luna")
    ours = {"XMP-dc:Subject": ["Luna"], "XMP-lr:HierarchicalSubject": ["Luna"]}
    assert tags() == original | ours | ({} if is_kept else {"XMP-dc:Description": "Luna asleep"})


def test_lightrooms_sidecar_gets_the_caption_and_is_not_hidden(exiftool, sidecar, tags):
    short = sidecar.with_name("a.xmp")
    short.write_text(DEVELOPED.format(attribute="", element=""))
    write(sidecar, "Luna asleep", "Luna")
    assert tags() == tags(short)
    assert (tags()["XMP-xmp:Rating"], tags()["XMP-dc:Description"]) == (4, "Luna asleep")
    exiftool("-Rating=2", "-Subject+=sofa", short)
    write(sidecar, "a cat")
    assert tags() == tags(short)
    assert (tags()["XMP-xmp:Rating"], tags()["XMP-dc:Subject"], tags()["XMP-dc:Description"]) == (2, ["sofa"], "a cat")


def test_both_files_of_a_pair_get_a_sidecar(photo, tags):
    photo.with_name("a.nef").write_bytes(b"a RAW file that Exiv2 does not know")
    photo.with_name("a.xmp").write_text(DEVELOPED.format(attribute="", element=""))
    (pair,) = find_photos(photo.parent)
    Sidecars(["xmp", "txt"], [pair]).write([(pair, Record("", caption="a cat"))])
    for name in ("a.xmp", "a.jpg.xmp", "a.nef.xmp"):
        assert tags(photo.with_name(name))["XMP-dc:Description"] == "a cat"
    assert [path.name for path in photo.parent.glob("*.txt")] == ["a.txt"]


OWN = {"Title": "Café", "Creator": ["Zoë"], "Rights": "© Zoë", "Description": "Grüße aus Köln", "Subject": ["Köln"]}
OWN_TAGS = {
    "XMP": ["XMP:Title", "XMP:Creator", "XMP:Rights", "XMP:Description", "XMP:Subject"],
    "IPTC": ["IPTC:ObjectName", "IPTC:By-line", "CopyrightNotice", "Caption-Abstract", "IPTC:Keywords"],
    "EXIF": ["XPTitle", "EXIF:Artist", "EXIF:Copyright", "EXIF:ImageDescription", "XPKeywords"],
    "comment": ["XPTitle", "XPAuthor", "EXIF:Copyright", "EXIF:UserComment", "XPKeywords"],
}


def describe(exiftool, photo, kind, *more):
    texts = (value if isinstance(value, str) else value[0] for value in OWN.values())
    exiftool(*(f"-{tag}={text}" for tag, text in zip(OWN_TAGS[kind], texts, strict=True)), *more, photo)


@pytest.mark.parametrize(
    ("kind", "suffix", "more"),
    [
        *(("XMP", suffix, ["-XMP:Rating=5"]) for suffix in ("jpg", "png", "webp", "tif")),
        ("IPTC", "jpg", ["-XMP:Rating=5"]),
        ("EXIF", "jpg", ["-EXIF:Rating=5"]),
        ("EXIF", "jpg", ["-EXIF:Rating=5", "-charset", "exif=latin"]),
        ("comment", "jpg", ["-EXIF:Rating=5"]),
    ],
)
def test_a_new_sidecar_holds_the_photos_own_metadata(exiftool, tmp_path, tags, kind, suffix, more):
    Image.new("RGB", (8, 8)).save(photo := tmp_path / f"b.{suffix}")
    describe(exiftool, photo, kind, *more)
    before, sidecar = photo.read_bytes(), Path(f"{photo}.xmp")
    assert write(sidecar, "Luna asleep", "Luna").kept == {str(sidecar)}
    expected = {f"XMP-dc:{name}": value for name, value in OWN.items()} | {"XMP-xmp:Rating": 5}
    expected |= {"XMP-dc:Subject": ["Köln", "Luna"], "XMP-lr:HierarchicalSubject": ["Köln", "Luna"]}
    assert tags(sidecar).items() >= (expected | {"ExifTool:Validate": "OK"}).items()
    assert (photo.read_bytes(), b">Luna asleep</nocrek:Caption>" in sidecar.read_bytes()) == (before, True)


def test_damaged_metadata_never_costs_the_sidecar(exiftool, photo):
    for kind in OWN_TAGS:
        describe(exiftool, photo, kind)
    whole, random = photo.read_bytes(), Random(0)
    for _ in range(200):
        data = bytearray(whole)
        for place in random.sample(range(len(data)), 4):
            data[place] = random.randrange(256)
        sidecar, _ = updated(b"", Labels("a cat", ["Luna"]), partial(read_embedded, bytes(data)))
        assert (Document(sidecar).text("nocrek:Caption"), "Luna" in Document(sidecar).values("dc:subject")) == (
            "a cat",
            True,
        )


def test_the_cameras_data_and_applied_edits_stay_in_the_photo(exiftool, photo, sidecar, tags):
    camera = ["-EXIF:ImageDescription=OLYMPUS DIGITAL CAMERA", "-EXIF:Orientation#=6", "-XMP:Orientation#=6"]
    dates = ["-EXIF:DateTimeOriginal=2020:01:02 03:04:05", "-XMP:CreateDate=2020:01:02 03:04:05"]
    exiftool(*camera, *dates, "-XMP-crs:Exposure=2", "-UserComment=mode=4; hdr=1", photo)
    write(sidecar, "a cat")
    ours = {"XMP-dc:Description": "a cat", "XMP-tiff:ImageDescription": "a cat"}  # Immich prefers the second.
    assert tags() == {"ExifTool:Validate": "OK", "XMP-acdsee:Notes": "mode=4; hdr=1", **ours}
    exiftool("-XMP-dc:Description=Our cat", sidecar)
    write(sidecar, "a cat")
    assert (tags()["XMP-dc:Description"], "XMP-tiff:ImageDescription" in tags()) == ("Our cat", False)


def test_later_changes_of_the_photo_come_through_unless_the_sidecar_was_changed(exiftool, photo, sidecar, tags):
    exiftool("-XMP:Rating=1", "-XMP:Title=Old", "-XMP:Subject=a", "-XMP:Label=Red", photo)
    write(sidecar, "a cat")
    exiftool("-Title=Mine", "-Subject-=a", "-Label=", sidecar)
    exiftool("-XMP:Rating=3", "-XMP:Title=New", "-XMP:Subject+=b", "-XMP:Description=Our cat", photo)
    write(sidecar, "a cat")
    expected = {"xmp:Rating": 3, "dc:Title": "Mine", "dc:Subject": ["b"], "dc:Description": "Our cat"}
    assert tags() == {"ExifTool:Validate": "OK"} | {f"XMP-{name}": value for name, value in expected.items()}


def test_a_sidecar_of_the_first_release_is_mended(tmp_path, tags):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/library-1/photos", tmp_path / "photos")
    write(sidecar := folder / "ball.png.xmp", "a red and red Luna is in the middle of the street", "Luna")
    assert tags(sidecar) == {
        "ExifTool:Validate": "OK",
        "XMP-xmp:Rating": 4,
        "XMP-dc:Description": "Our ball",
        "XMP-dc:Subject": ["Luna", "toys"],
        "XMP-lr:HierarchicalSubject": ["Luna", "toys"],
    }


def test_another_programs_sidecar_gets_the_names_in_its_own_list(exiftool, photo, sidecar, tags):
    exiftool("-XMP:Title=Deleted since", "-XMP:Subject=deleted", "-XMP:Description=Our cat", photo)
    exiftool("-TagsList=trips/Rome", sidecar)  # As Immich writes it.
    write(sidecar, "AC/DC asleep", "AC/DC")
    expected = {"digiKam:TagsList": ["trips/Rome", "AC∕DC"], "dc:Subject": ["AC/DC"], "dc:Description": "Our cat"}
    assert tags().items() >= {f"XMP-{name}": value for name, value in expected.items()}.items()
    assert "XMP-dc:Title" not in tags()
    write(sidecar, "a cat")
    assert tags()["XMP-digiKam:TagsList"] == ["trips/Rome"]


def test_a_link_stays_and_a_change_since_the_read_is_kept(exiftool, sidecar, tags, monkeypatch):
    exiftool("-Rating=1", real := sidecar.with_name("elsewhere.xmp"))
    sidecar.symlink_to(real)
    syncs, fsync = [], os.fsync

    def rate_meanwhile(file):
        syncs.append(fsync(file))
        if len(syncs) == 1:
            exiftool("-Rating=5", real)

    monkeypatch.setattr(os, "fsync", rate_meanwhile)
    write(sidecar, "a cat")
    assert (sidecar.is_symlink(), tags(real)["XMP-xmp:Rating"], tags(real)["XMP-dc:Description"]) == (True, 5, "a cat")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_region_lies_on_its_thing_in_the_stored_pixels(photo, sidecar, tags, orientation):
    stored, exif = Image.new("L", (40, 20)), Image.Exif()
    stored.paste(255, (4, 2, 12, 12))
    exif[0x0112] = orientation
    stored.save(photo, "PNG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(photo))
    box = [edge / side for edge, side in zip(upright.getbbox(), 2 * upright.size, strict=True)]
    write(sidecar, "Luna", "Luna", boxes=[("Luna", box)])
    area = {"X": 0.2, "Y": 0.35, "W": 0.2, "H": 0.5, "Unit": "normalized"}
    assert tags()["XMP-mwg-rs:RegionInfo"] == {
        "AppliedToDimensions": {"W": 40, "H": 20, "Unit": "pixel"},
        "RegionList": [{"Name": "Luna", "Type": "Pet", "Area": area}],
    }


def test_the_regions_of_others_stay(exiftool, photo, sidecar, tags):
    def regions():
        return [(region["Name"], region["Area"]["X"]) for region in tags()["XMP-mwg-rs:RegionInfo"]["RegionList"]]

    face = "{Name=Ann,Type=Face,Area={X=0.1,Y=0.1,W=0.1,H=0.1,Unit=normalized}}"
    exiftool(f"-RegionInfo={{AppliedToDimensions={{W=40,H=20,Unit=pixel}},RegionList=[{face}]}}", photo)
    write(sidecar, "cats", boxes=[("Luna", (0, 0, 1, 1)), ("Max", (0, 0, 0.5, 1)), ("Rex", (0.5, 0, 1, 1))])
    assert regions() == [("Ann", 0.1), ("Luna", 0.5), ("Max", 0.25), ("Rex", 0.75)]
    sidecar.write_text(sidecar.read_text().replace("0.2500</", "0.3</"))  # The user moves one, and deletes a name.
    exiftool("-Subject-=Rex", sidecar)
    write(sidecar, "cats", boxes=[("Luna", (0, 0, 0.8, 1)), ("Max", (0, 0, 0.5, 1)), ("Rex", (0.5, 0, 1, 1))])
    assert regions() == [("Ann", 0.1), ("Max", 0.3), ("Luna", 0.4)]
    write(sidecar, "cats")
    assert regions() == [("Ann", 0.1), ("Max", 0.3)]


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("NOCREK_TEST_DARKTABLE"), reason="runs on request: NOCREK_TEST_DARKTABLE=1")
@pytest.mark.parametrize("kind", ["XMP", "IPTC"])
def test_darktable_shows_the_photos_own_metadata_beside_the_names(exiftool, photo, sidecar, tmp_path, kind):
    Image.new("RGB", (64, 64), "teal").save(photo)
    describe(exiftool, photo, kind, "-XMP:Rating=4", "-XMP:Label=Green", "-CodedCharacterSet=UTF8")
    write(sidecar, "Luna asleep", "Luna", boxes=[("Luna", (0, 0, 1, 1))])
    folders = ["--configdir", tmp_path, "--cachedir", tmp_path, "--library", tmp_path / "library.db"]
    # Without the last setting, which is the default of darktable's window, its command line imports no tags.
    options = ["--core", *folders, "--disable-opencl", "--conf", "ui_last/import_last_tags_imported=TRUE"]
    subprocess.run(["darktable-cli", photo, tmp_path / "out.jpg", *options], check=True, capture_output=True)
    database = sqlite3.connect(tmp_path / "library.db")
    database.execute("attach ? as data", [str(tmp_path / "data.db")])

    def column(query):
        return {value for (value,) in database.execute(query)}

    assert column("select value from meta_data") >= {"Café", "Zoë", "© Zoë", "Grüße aus Köln"}
    assert column("select name from tagged_images join data.tags on tagid = id") >= {"Köln", "Luna"}
    assert (column("select flags & 7 from images"), column("select color from color_labels")) == ({4}, {2})


@pytest.mark.parametrize("text", ["<a", "<a/>", f'<!DOCTYPE a [<!ENTITY b "c">]><RDF xmlns="{NAMESPACES["rdf"]}"/>'])
def test_a_file_that_is_not_xmp_is_refused(text):
    with pytest.raises(NocrekError, match=r"not (valid XML|XMP)"):
        updated(text.encode(), Labels("a dog", []), Embedded)


WORDS = st.text("aé<&>\"']|", min_size=1, max_size=2)


@given(st.lists(st.tuples(WORDS, st.lists(WORDS, max_size=3, unique=True)), min_size=1, max_size=4))
def test_only_the_last_caption_is_left_beside_the_users_keyword(runs):
    data = DEVELOPED.format(attribute="", element="<dc:subject><rdf:Bag><rdf:li>a</rdf:li></rdf:Bag></dc:subject>")
    data = data.encode()
    for caption, names in runs:
        data, _ = updated(data, Labels(caption, names), Embedded)
        assert updated(data, Labels(caption, names), Embedded) == (data, False)
        root = etree.fromstring(data)
        assert root.xpath("//dc:description//rdf:li/text()", namespaces=NAMESPACES) == [caption]
        assert sorted(root.xpath("//dc:subject//rdf:li/text()", namespaces=NAMESPACES)) == sorted({"a", *names})
