import os

from nocrek.common.storage import Location


def test_a_file_whose_name_is_not_utf8_is_listed_and_read(tmp_path):
    folder, name = Location.parse(tmp_path), os.fsdecode(b"caf\xe9.jpg")
    (folder / name).write(b"photo")
    assert (folder.children(), (folder / name).read(), (folder / "missing").children()) == ([name], b"photo", [])
