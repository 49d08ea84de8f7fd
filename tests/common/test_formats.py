from dataclasses import dataclass

import pytest

from nocrek import NocrekError
from nocrek.common.documents import read_document, write_document
from nocrek.common.formats import Format
from nocrek.common.storage import Location


@dataclass
class Pet:
    names: list[str]
    legs: int


THIRD = Format((lambda values: {"names": [values["name"]]}, lambda values: values | {"legs": 4}))


@pytest.mark.parametrize(
    "stored",
    [
        '{"format_version": 1, "name": "Luna"}',
        '{"format_version": 2, "names": ["Luna"]}',
        '{"format_version": 3, "names": ["Luna"], "legs": 4}',
    ],
)
def test_every_earlier_version_is_migrated_and_left_as_it_is(tmp_path, stored):
    (tmp_path / "pet.json").write_text(stored)
    assert read_document(Location.parse(tmp_path / "pet.json"), Pet, THIRD) == Pet(["Luna"], 4)
    assert (tmp_path / "pet.json").read_text() == stored


def test_a_later_version_is_refused(tmp_path):
    file = Location.parse(tmp_path / "pet.json")
    write_document(file, Pet(["Luna"], 4), THIRD)
    with pytest.raises(NocrekError, match="has format version 3, and this release reads 1; upgrade"):
        read_document(file, Pet, Format())
