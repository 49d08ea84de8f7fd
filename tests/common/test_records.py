import csv
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import read_photos
from nocrek.knowledge.entry import Entry, identity
from nocrek.knowledge.exchange.files import read_entries

TEXT = st.text("abÉé€ ,;|\"'<>=\n", max_size=12).map(lambda text: " ".join(f"w{text}z".split()))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")

    def save(data, name="words.csv"):
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return Location.parse(folder / name)

    return save


@given(
    rows=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5, unique_by=lambda row: identity(row[0])),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from([("name", "definition"), (" NAME ", "Definition")]),
    above=st.sampled_from([[], [["Our words, 2026", ""], ["", ""]], [["sep=;"]], [["Name"]]]),
)
def test_a_csv_reads_the_same_however_it_was_saved(saved, rows, encoding, delimiter, newline, header, above):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows([*above, header, [], *rows, ["", ""]])
    assert read_entries(saved(text.getvalue().encode(encoding))) == [Entry(*row) for row in rows]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["images", "annotations", "id", "image_id", "caption", "name", "image"]), inner
        )
    ),
    max_leaves=8,
)


@given(st.binary(max_size=60) | JSON.map(json.dumps), st.sampled_from(["a.csv", "a.json", "a.jsonl"]))
def test_any_file_is_read_or_refused_with_a_message(saved, data, name):
    for read in (read_entries, read_photos):
        with suppress(NocrekError):
            assert read(saved(data, name))


def test_jsonl_and_synonyms(saved):
    expected = [Entry("ox", "", "oxen", ("bullock", "steer"))]
    assert (
        read_entries(saved('{"Name": "ox", "plural": "oxen", "synonyms": ["bullock", "steer"]}\n\n', "a.jsonl"))
        == expected
    )
    assert read_entries(saved("name,plural,synonyms\nox,oxen,bullock; steer")) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title,text\na,b", "no header row"),
        ("name,definition\nox,big, strong", "line 2: more cells than headings"),
        ('name,definition\nox,"big\ncat,small\n', "line 2: not valid CSV"),
        ("name,definition\nox,big\n,small", "line 3: the name is empty"),
        ("name,definition\nox,big\nOX,small", "line 3: 'OX' stands in an earlier row"),
        (f"name\n{'x' * 101}", "longer than 100"),
        ('{"name": "ox"}\n{"name": ', "line 2: not valid JSON"),
        ('{"name": {"en": "ox"}}', "name must be text"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cause(saved, content, message):
    with pytest.raises(NocrekError, match=message):
        read_entries(saved(content))
