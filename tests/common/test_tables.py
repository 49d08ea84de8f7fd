"""Files that were once misread without a word."""

import bz2
import csv
import gzip
import io
import json
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nocrek import NocrekError
from nocrek.common import records
from nocrek.common.records import Upload, read_text
from nocrek.common.rows import parse_rows
from nocrek.common.storage import Location

COLUMNS = {"name": ("word",), "definition": ("description",), "synonyms": ()}


def read_rows(source, columns, required):
    return parse_rows(read_text(source), source, columns, required)


def rows_of(content, name="words.csv"):
    return read_rows(Upload(name, content if isinstance(content, bytes) else content.encode()), COLUMNS, ["name"])


def pairs(content, name="words.csv"):
    return [(row.text("name"), row.text("definition")) for row in rows_of(content, name)]


def written(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_short_texts_are_decoded_exactly(encoding):
    for text in ("", "ox", "Café", "a €5 note", "a „Fuß“", "a «\xa0café\xa0»", "São João", "a Škoda", "20°C"):
        assert read_text(Upload("a", text.encode(encoding))) == text


@pytest.mark.parametrize("name", ["Café", "Škoda", "Łódź", "ёж", "寿司", "김", "🐕", "a “pet”", "€5"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_stray_byte_in_utf8_is_refused_with_its_line(name, mark):
    with pytest.raises(NocrekError, match="line 3: a character here is not UTF-8"):
        rows_of(mark + f"name,definition\r\n{name},one\r\n".encode() + b"stall,a trader\x92s table\r\n")


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_packed_files_are_read_whatever_their_name(tmp_path, monkeypatch, pack):
    source, packed = Location.parse(tmp_path / "words.csv"), pack(b"name\n" + b"ox\n" * 500)
    source.write(packed)
    assert len(read_rows(source, COLUMNS, ["name"])) == 500
    monkeypatch.setattr(records, "MAX_FILE_BYTES", 1000)
    with pytest.raises(NocrekError, match="unpacks to more than the limit"):
        read_text(source)
    source.write(packed[:-12])
    with pytest.raises(NocrekError, match="can't be unpacked"):
        read_text(source)


def test_json_numbers_keep_their_digits_and_nan_is_empty():
    text = '{"name": 3.10, "definition": NaN, "synonyms": [1e3, NaN, 7]}\n{"name": 747, "definition": null}'
    assert pairs(text) == [("3.10", ""), ("747", "")]
    assert rows_of(text)[0].items("synonyms") == ["1e3", "7"]


def test_json_objects_may_span_lines():
    assert pairs('{\n "name": "ox"\n}\n{\n "name": "yak"\n}\n') == [("ox", ""), ("yak", "")]
    with pytest.raises(NocrekError, match="line 2: not valid JSON"):
        rows_of('{"name": "ox"}\n{"name": "elk"\n{"name": "yak"}')


@pytest.mark.parametrize(
    "text",
    [
        "```csv\nname,definition\nox,strong\n```\n",
        "Here is each name, definition and more:\r\n\r\n```\r\nname,definition\r\nox,strong\r\n```\r\nEnjoy!",
        "name,definition\nox,strong\n```",
        '```json\n[{"name": "ox", "definition": "strong"}]\n```',
        "| name | definition |\n|:---|---|\n| ox | strong |\n",
    ],
)
def test_markdown_around_a_table_is_not_part_of_it(text):
    assert pairs(text) == [("ox", "strong")]


@pytest.mark.parametrize(
    "text",
    [
        'name,definition\nox,"strong\ncat,small\nruler,is 12"\n',
        'name,definition\n"ox,strong\ncat",small\n',
        'name;definition;synonyms\nox;"strong, slow\n\nruler;is 12";rule\n',
        'name\n"ox\ncat\nruler 12"\n',
    ],
)
def test_stray_quotes_never_merge_rows(text):
    with pytest.raises(NocrekError, match="line 2: a quote opens here and closes on line"):
        rows_of(text)


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_quoted_cell_may_hold_lines_quotes_and_a_fence(delimiter):
    rows = [("ox", 'a "beast",\nstrong, slow; horned'), ("code", "such as\n```\nx\n```\nhere")]
    assert pairs(written([("name", "definition"), *rows], delimiter)) == rows


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize("cells", [['"Home" is a sign', '"Stop"', "plain"], ['"Home is a sign', "plain", 'is 12"']])
def test_quotes_are_text_in_a_table_that_quotes_nothing(delimiter, cells):
    rows = [("name", "definition"), *zip("abc", cells, strict=True)]
    assert pairs("\n".join(map(delimiter.join, rows))) == rows[1:]


@given(
    items=st.lists(st.text("aé🐕 ,;|'\"\\[]", max_size=8).map("w{}z".format), min_size=2, max_size=4),
    show=st.sampled_from(
        [
            json.dumps,
            repr,
            lambda it: repr(tuple(it)),
            lambda it: str(np.array(it)),
            lambda it: json.dumps(it, indent=1),
        ]
    ),
)
def test_a_list_in_a_cell_is_read_however_it_was_printed(items, show):
    [row] = rows_of(written([("name", "synonyms"), ("ox", show(items))]))
    assert row.texts("synonyms") == row.items("synonyms") == items


def test_brackets_alone_do_not_make_a_list():
    for cell in ("[sic] a dog [left]", '("Home")', '["Home"] on a sign'):
        assert rows_of(written([("name", "synonyms"), ("ox", cell)]))[0].texts("synonyms") == [cell]
    with pytest.raises(NocrekError, match="line 2: synonyms starts as a list, but is cut short"):
        rows_of(written([("name", "synonyms"), ("ox", '["steer", "bull')]))[0].texts("synonyms")


def test_a_columns_own_name_beats_its_other_headings():
    assert pairs("description,name,definition\nsold out,ox,strong\nnew,yak,\n") == [("ox", "strong"), ("yak", "")]


@pytest.mark.parametrize("text", ["title,about\nox,strong", '{"title": "ox", "about": "strong"}'])
def test_unknown_headings_are_listed_beside_the_known(text):
    with pytest.raises(NocrekError, match="found 'title', 'about'; the name is read from name, word"):
        rows_of(text)


@pytest.mark.parametrize("text", ["name,price,note\nox,3,\n", '{"name": "ox", "price": 3, "note": null}'])
def test_a_row_names_the_filled_columns_that_were_not_read(text):
    assert [row.ignored for row in read_rows(Upload("a", text.encode()), COLUMNS, ["name"])] == [("price",)]
