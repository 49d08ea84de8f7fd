"""Which rows a table keeps from one run to the next."""
# ruff: noqa: F811

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from libraries import FILES, READERS, caption, rows, words  # noqa: F401
from PIL import Image

from nocrek.common.storage import Location
from nocrek.library.journal import Journal
from nocrek.library.listing import LibraryListing
from nocrek.library.rows import Rows
from nocrek.library.table import existing_table

RELEASED = Path(__file__).parents[1] / "released/library-1"


def paths(name="out.parquet"):
    return [row["path"] for row in rows(name)]


@pytest.fixture
def run(caption):
    """Runs on a table that holds FILES."""
    caption("photos", "--output", "out.parquet")
    return lambda *given: caption(*given, "--output", "out.parquet")


def test_a_row_goes_only_if_its_folder_was_read(run, words):
    before = rows()
    Path("empty").mkdir()
    for given, status in {"photos/trip": 0, FILES[1]: 0, "fotos": 1, "photos/typo.png": 1, "empty": 1}.items():
        assert (run(given)[0], rows()) == (status, before)
    status, _, messages = run("photos/trip", "photos/typo.png")
    assert (status, "typo.png: no such file or folder" in messages, rows()) == (1, True, before)

    Path(FILES[0]).unlink()
    words.add("QX-9", definition="a circle")
    assert "4 row(s) of photos that this run did not read were kept; 4 of them are out of date" in run("photos/trip")[2]
    assert paths() == FILES
    Path(FILES[4]).unlink()
    assert (run("photos")[0], paths()) == (0, FILES[1:4])


@pytest.mark.parametrize("suffix", READERS)
def test_rows_outlast_their_journal(caption, suffix):
    shutil.copytree("photos/trip", "=odd")
    caption("photos", "=odd", "--output", output := f"out.{suffix}")
    before = sorted(rows(output), key=str)
    shutil.rmtree(f"{output}.nocrek")
    caption("photos/trip", "--output", output)
    assert sorted(rows(output), key=str) == before
    assert "5 captioned (1 from kept features), 1 unchanged" in caption("photos", "=odd", "--output", output)[1]


def test_a_table_that_a_spreadsheet_has_saved_is_still_read(tmp_path):
    text = (RELEASED / "captions.csv").read_text(encoding="utf-8-sig").replace("Luna", "Zoë")
    (tmp_path / "saved.csv").write_text(text + "\n", encoding="windows-1252", newline="\r\n")
    assert existing_table(Location.parse(tmp_path / "saved.csv"))["mentions"][1][0]["name"].as_py() == "Zoë"


def test_an_unreadable_folder_is_named_and_keeps_its_rows(run, caption, monkeypatch):
    def scandir(path, scandir=os.scandir):
        if str(path).endswith("trip"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    Path(FILES[4]).unlink()  # As it seems from outside the folder.
    monkeypatch.setattr(os, "scandir", scandir)
    for status, _, messages in (run("photos"), caption("photos")):
        assert (status, "photos/trip: this folder can't be read: Permission denied" in messages) == (1, True)
    assert paths() == FILES


@pytest.mark.parametrize("leaves_folder", [True, False])
def test_an_unmounted_disk_keeps_its_rows(run, monkeypatch, leaves_folder):
    disks = [SimpleNamespace(mountpoint=str(folder)) for folder in ("/", Path("photos/trip").resolve())]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: disks)
    run("photos")
    disks.pop()
    Path(FILES[4]).unlink() if leaves_folder else shutil.rmtree("photos/trip")
    assert (run("photos")[0], paths()) == (0, FILES)


def test_a_link_to_a_missing_disk_keeps_its_rows(run):
    Path("photos/trip").symlink_to(Path("photos/trip").rename("disk").resolve())
    assert (run("photos")[0], paths()) == (0, FILES)
    Path("disk").rename("unplugged")
    assert (run("photos")[0], paths()) == (1, FILES)


def test_a_library_that_has_moved_has_each_row_once(run, tmp_path, monkeypatch):
    Path("photos").rename("pictures")
    assert "5 captioned (5 from kept features)" in run("pictures")[1]
    assert paths() == [file.replace("photos", "pictures") for file in FILES]
    Path("disk").mkdir()
    for name in ("pictures", "out.parquet", "out.parquet.nocrek"):
        Path(name).rename(f"disk/{name}")
    monkeypatch.chdir("disk")
    Path("pictures/0.png").unlink()
    run("pictures")
    assert paths() == [file.replace("photos", "pictures") for file in FILES[1:]]


def test_one_relative_path_from_two_folders_gives_two_rows(run, caption, tmp_path, monkeypatch):
    Path("other/photos/trip").mkdir(parents=True)
    shutil.copy(FILES[0], Path("other", FILES[4]))
    monkeypatch.chdir("other")
    caption("photos", "--output", tmp_path / "out.parquet")
    assert sorted(paths("../out.parquet")) == sorted([*FILES, str(tmp_path / FILES[4])])


def test_a_thin_picture_costs_only_its_own_caption(caption):
    Image.new("1", (100_000_000, 1)).save("photos/thin.png", compress_level=1)
    assert "5 captioned, 0 unchanged, 1 failed" in caption("photos", "--output", "out.parquet")[1]
    assert ["limit" in row["error"] for row in rows() if row["error"]] == [True]


def test_the_first_releases_journal_and_table_open_whole(caption, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "old"))
    journal = Journal(Location.parse("captions.csv.nocrek"), pytest.fail)
    records = Rows(journal.records, existing_table(Location.parse("captions.csv")), LibraryListing([])).records
    bad, ball, deleted, kite = (records[file] for file in sorted(records))
    assert [bad.path, ball.path, deleted.path, kite.path] == [
        "photos/bad.jpg",
        "photos/ball.png",
        None,
        "photos/trip/kite.png",
    ]
    assert (ball.caption, len(ball.earlier)) == ("a red and red Luna is in the middle of the street", 1)
    assert ball.mentions == [{"name": "Luna", "id": "", "start": 14, "end": 18, "confidence": 0.707, "box": None}]
    assert ("not an image" in bad.error, kite.basis.knowledge_version, kite.basis.model) == (True, 2, "")

    caption("photos/trip", "--output", "captions.csv", "--sidecar", "txt")
    table = {row["path"]: row["caption"] for row in rows("captions.csv")}
    assert (list(table), table[ball.path]) == ([bad.path, ball.path, kite.path], ball.caption)
    assert Path("photos/trip/kite.txt").read_text(encoding="utf-8") == f"{table[kite.path]}\n" != f"{kite.caption}\n"
