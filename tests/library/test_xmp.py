"""XMP sidecars, as ExifTool reads them."""

import json
import shutil
import subprocess

import pytest
from conftest import missing
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.library.sidecars import Captioned, Sidecars
from nocrek.library.xmp import NAMESPACES, with_caption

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
    return lambda *arguments: subprocess.run([program, *map(str, arguments)], capture_output=True, check=True).stdout


@pytest.fixture
def sidecar(tmp_path):
    return tmp_path / "a.jpg.xmp"


@pytest.fixture
def tags(exiftool, sidecar):
    def read():
        (found,) = json.loads(exiftool("-json", "-G1", "-struct", "-XMP:all", "-validate", "-warning", sidecar))
        return {name: value for name, value in found.items() if not name.startswith(("Source", "XMP-nocrek"))}

    return read


def write(sidecar, caption, *names):
    sidecars = Sidecars(["xmp"], [])
    sidecars.write([Captioned(Location.parse(sidecar.with_suffix("")), caption, names)])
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
    own = tags()
    write(sidecar, "Luna, Max and Rex", "Luna", "Max", "Rex")
    ours = {"XMP-dc:Description": "Luna, Max and Rex", "XMP-dc:Subject": ["Rex", "holiday", "Luna", "Max"]}
    assert (tags(), sidecar.stat().st_mode & 0o777) == (own | ours, 0o660)

    exiftool("-overwrite_original", "-Subject-=Luna", "-Description=Our dogs", sidecar)
    edited = sidecar.read_bytes()
    write(sidecar, "Luna, Max and Rex", "Luna", "Max", "Rex")
    assert sidecar.read_bytes() == edited
    assert write(sidecar, "Luna and a dog", "Luna").kept == [str(sidecar)]
    assert tags() == own | {"XMP-dc:Description": "Our dogs"}


@pytest.mark.parametrize(
    ("attribute", "element", "encoding", "is_kept"),
    [("", BLANK, "UTF-16", False), ('dc:description="My dog"', "", "UTF-8", True), ("", GERMAN, "UTF-8", True)],
)
def test_other_programs_fields_are_kept(sidecar, tags, attribute, element, encoding, is_kept):
    text = DEVELOPED.format(attribute=attribute, element=element)
    sidecar.write_text(text)
    own = tags()
    sidecar.write_bytes(text.replace("UTF-8", encoding).encode(encoding))
    write(sidecar, "Luna asleep", "Luna")
    ours = {"XMP-dc:Subject": ["Luna"], "XMP-lr:HierarchicalSubject": ["Luna"]}
    assert tags() == own | ours | ({} if is_kept else {"XMP-dc:Description": "Luna asleep"})


def test_a_new_sidecar_starts_from_the_one_that_it_would_hide(sidecar, tags):
    sidecar.with_name("a.xmp").write_text(text := DEVELOPED.format(attribute="", element=""))
    write(sidecar, "a dog")
    assert (tags()["XMP-xmp:Rating"], sidecar.with_name("a.xmp").read_text()) == (4, text)


@pytest.mark.parametrize("text", ["<a", "<a/>", f'<!DOCTYPE a [<!ENTITY b "c">]><RDF xmlns="{NAMESPACES["rdf"]}"/>'])
def test_a_file_that_is_not_xmp_is_refused(text):
    with pytest.raises(NocrekError, match=r"not (valid XML|XMP)"):
        with_caption(text.encode(), "a dog", [])


WORDS = st.text("aé<&>\"']|", min_size=1, max_size=2)


@given(st.lists(st.tuples(WORDS, st.lists(WORDS, max_size=3, unique=True)), min_size=1, max_size=4))
def test_only_the_last_caption_is_left_beside_the_users_keyword(runs):
    data = DEVELOPED.format(attribute="", element="<dc:subject><rdf:Bag><rdf:li>a</rdf:li></rdf:Bag></dc:subject>")
    data = data.encode()
    for caption, names in runs:
        data = with_caption(data, caption, names)[0] or data
        assert with_caption(data, caption, names) == (None, False)
        root = etree.fromstring(data)
        assert root.xpath("//dc:description//rdf:li/text()", namespaces=NAMESPACES) == [caption]
        assert sorted(root.xpath("//dc:subject//rdf:li/text()", namespaces=NAMESPACES)) == sorted({"a", *names})
