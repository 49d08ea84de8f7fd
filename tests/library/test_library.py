"""`nocrek caption --output`, with a model that captions in milliseconds. test_library_on_hosts.py has two hosts."""

import csv
import hashlib
import json
import os
import shutil
from itertools import count
from pathlib import Path

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest

from nocrek import Caption, Captioner, KnowledgeStore, NocrekError
from nocrek.cluster.runtime import ray_session
from nocrek.common.storage import Location
from nocrek.library import job
from nocrek.vision.siglip import Siglip

NAME = "Café <Luna> & Co"
READERS = {"parquet": pyarrow.parquet.read_table, "csv": pyarrow.csv.read_csv, "jsonl": pyarrow.json.read_json}
FILES = ["photos/0.png", "photos/1.png", "photos/2.png", "photos/3.png", "photos/trip/4.png"]


def rows(name="out.parquet"):
    return READERS[name.rpartition(".")[2]](name).to_pylist()


@pytest.fixture
def words(tmp_path):
    store = KnowledgeStore.create(tmp_path / "words", empty=True)
    store.add(NAME, definition="a star")
    return store


@pytest.fixture
def caption(cli, tiny_model, shapes, words, tmp_path, monkeypatch):
    """Runs `nocrek caption` in a folder that holds FILES, in batches of two."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "BATCH", 2)
    Path("photos/trip").mkdir(parents=True)
    for number, file in enumerate(FILES):
        shutil.copy(shapes / f"{number:03d}.png", file)
    return lambda *arguments: cli("caption", "--model", tiny_model, "--knowledge", words.uri, *arguments)


@pytest.fixture
def encoded(monkeypatch):
    """The number of photos in each call of the encoder."""
    calls, scenes = [], Siglip.scenes
    monkeypatch.setattr(Siglip, "scenes", lambda self, images: calls.append(len(images)) or scenes(self, images))
    return calls


@pytest.mark.parametrize("suffix", READERS)
def test_each_file_gets_a_row_that_pyarrow_and_evaluate_read(caption, cli, words, monkeypatch, suffix):
    Path("photos/bad.jpg").write_text("no photo")
    plain = [json.loads(line) for line in caption("photos", "--json", "--require", NAME)[1].splitlines()]
    status, said, messages = caption("photos", "photos/1.png", "--output", f"out.{suffix}", "--require", NAME)
    assert (status, "6 photos: 5 captioned, 0 unchanged, 1 failed" in said, "photos/s" in messages) == (1, True, True)
    for row, line in zip(rows(f"out.{suffix}"), plain, strict=True):
        assert (row["path"], row["caption"] or None) == (line["image"], line.get("caption"))
        assert row["sha256"] == hashlib.sha256(Path(row["path"]).read_bytes()).hexdigest()
        assert (row["error"] or None, row["knowledge_version"]) == (line.get("error"), words.version)
        mentions = json.loads(row["mentions"]) if suffix == "csv" else row["mentions"]
        assert [row["caption"][it["start"] : it["end"]] for it in mentions] == ([] if row["error"] else [NAME])

    monkeypatch.setattr("nocrek.evaluation.scores.java_works", lambda: False)
    references = {line["image"].removeprefix("photos/"): line["caption"] for line in plain[1:] if "caption" in line}
    Path("references.json").write_text(json.dumps(references))
    _, said, messages = cli("evaluate", "--references", "references.json", "--results", f"out.{suffix}", "--json")
    assert (json.loads(said)["photos"], json.loads(said)["ROUGE-L"]) == (4, pytest.approx(100))
    assert "1 photo(s) with an error" in messages
    assert "1 photo(s) that have no references, such as photos/0.png" in messages


def test_a_later_run_encodes_only_new_and_changed_photos(caption, encoded, shapes):
    caption("photos", "--output", "out.parquet")
    first = rows()
    assert "0 captioned, 5 unchanged" in caption("photos", "--output", "out.parquet")[1]
    assert (rows(), sum(encoded)) == (first, 5)

    Path(FILES[0]).touch()
    Path(FILES[1]).rename("photos/moved.png")
    Path(FILES[2]).unlink()
    times = Path(FILES[3]).stat()
    Path(FILES[3]).write_bytes((shapes / "008.png").read_bytes())
    os.utime(FILES[3], ns=(times.st_atime_ns, times.st_mtime_ns))
    shutil.copy(shapes / "009.png", "photos/new.png")
    _, said, messages = caption("photos", "--output", "out.parquet")
    assert ("3 captioned (1 from kept features), 2 unchanged" in said, sum(encoded)) == (True, 7)
    assert "2 file(s) of earlier runs were not found" in messages
    caption("photos", "--output", "fresh.parquet")
    assert rows() == rows("fresh.parquet")


def test_recaptioning_needs_no_encoder_unless_features_are_lost(caption, encoded, words):
    caption("photos", "--output", "out.parquet")
    old, new = words.version, words.add("QX-9", definition="a circle")
    assert "5 caption(s) come from other knowledge" in caption("photos", "--output", "out.parquet")[2]
    assert {row["knowledge_version"] for row in rows()} == {old}
    command = ["photos", "--output", "out.parquet", "--require", "QX-9"]
    assert "were made with other options; pass --recaption" in caption(*command)[2]
    assert "5 captioned (5 from kept features)" in caption(*command, "--recaption")[1]
    again = rows()
    assert ({(row["knowledge_version"], "QX-9" in row["caption"]) for row in again}, sum(encoded)) == ({(new, True)}, 5)

    next(Path("out.parquet.nocrek").glob("features/*/*-1.parquet")).write_text("damaged")
    assert (caption(*command, "--recaption")[0], rows(), sum(encoded)) == (0, again, 6)
    (journal,) = Path("out.parquet.nocrek/journal").iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])
    assert ("is damaged" in caption(*command)[2], rows()) == (True, again)


def stopped(caption, monkeypatch, writes, *arguments):
    """Run until just before a certain write. Returns whether the run got that far."""
    left, write = count(writes, -1), Location.write

    def stopping(place, data):
        if data and not next(left):
            raise KeyboardInterrupt
        write(place, data)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "write", stopping)
        return caption(*arguments)[0] == 130


@pytest.mark.slow
def test_a_run_that_is_stopped_at_any_write_goes_on(caption, encoded, monkeypatch):
    caption("photos", "--output", "whole.parquet")
    for writes in count():
        command = ["photos", "--output", f"{writes}.parquet"]
        encoded.clear()
        if not stopped(caption, monkeypatch, writes, *command):
            break
        assert caption(*command)[0] == 0
        assert (rows(f"{writes}.parquet"), sum(encoded) <= 5 + job.BATCH) == (rows("whole.parquet"), True)
    assert writes == 8  # Features and a journal file for each batch, the table, and the joined journal.


@pytest.mark.parametrize("first", [[], ["--recaption"]])
def test_a_stopped_run_ends_with_one_version_of_the_knowledge(caption, encoded, words, monkeypatch, first):
    caption(FILES[0], "--output", "warm.csv")  # The store's keys are written now.
    if first:
        caption("photos", "--output", "out.parquet")
    assert stopped(caption, monkeypatch, 2, "photos", "--output", "out.parquet", *first)
    version, before = words.add("QX-9"), sum(encoded)
    caption("photos", "--output", "out.parquet")
    assert [row["knowledge_version"] for row in rows()] == [version] * 5
    assert sum(encoded) - before == (0 if first else 3)


def test_a_word_that_is_added_during_a_run_waits_for_the_next(caption, words, monkeypatch):
    version, scenes, numbers = words.version, Siglip.scenes, count()
    monkeypatch.setattr(Siglip, "scenes", lambda *given: words.add(f"QX-{next(numbers)}") and scenes(*given))
    caption("photos", "--output", "out.parquet")
    assert ([row["knowledge_version"] for row in rows()], words.version) == ([version] * 5, version + 3)


def test_odd_names_stay_text(caption):
    Path("=cmd").mkdir()
    for name in ('a,"b"\n.png', os.fsdecode(b"caf\xe9.png")):
        shutil.copy(FILES[0], Path("=cmd", name))
    assert caption("=cmd", "--output", "out.csv", "--sidecar", "txt")[0] == 0
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["path"] for row in csv.DictReader(file)] == ['./=cmd/a,"b"\n.png', "./=cmd/caf\\xe9.png"]
    assert len(list(Path("=cmd").glob("*.txt"))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photos", "--output", "out.xlsx"], "must end in .parquet, .csv or .jsonl"),
        (["photos", "--output", "mine.csv"], "is not a table that `nocrek caption` wrote"),
        (["fotos", "--output", "out.csv"], "fotos: no such file or folder"),
        (["words", "--output", "out.csv"], "holds no photos"),
        (["photos", "--output", "out.csv", "--alternatives", "3"], "no column for --alternatives"),
        (["photos", "--alternatives", "11"], "from 0 to 10, not 11"),
        (["photos", "--recaption"], "--recaption goes with --output"),
        (["photos", "--address", "auto"], "--address goes with --output"),
        (["photos", "--output", "out.csv", "--address", "auto", "--device", "cuda:1"], "use cpu or cuda"),
    ],
)
def test_mistakes_are_refused_before_any_work(caption, arguments, message):
    Path("mine.csv").write_text("path,caption\na.jpg,my own words\n")
    status, _, messages = caption(*arguments)
    assert (status, message in messages) == (1, True), messages
    assert sorted(path.name for path in Path().iterdir()) == ["mine.csv", "photos", "words"]
    assert "my own words" in Path("mine.csv").read_text()


def test_sidecars_follow_the_captions_and_keep_the_users_text(caption):
    shutil.copy(FILES[1], "photos/0.jpg")
    Path("photos/1.txt").write_text("my own words")
    Path("photos/2.png.xmp").write_text("<broken")
    photos = {file: (Path(file).read_bytes(), Path(file).stat().st_ctime_ns) for file in FILES}
    command = ["photos", "--output", "out.parquet", "--sidecar", "txt", "--sidecar", "xmp"]
    caption(*command[:3])
    for flags in ([], ["--recaption", "--require", NAME]):
        status, _, messages = caption(*command, *flags)
        assert (status, "2.png.xmp: not valid XML" in messages, "1 sidecar(s) keep" in messages) == (1, True, True)
        texts = {row["path"]: row["caption"] + "\n" for row in rows()}
        for sidecar, photo in {"0.jpg.txt": "0.jpg", "0.png.txt": "0.png", "trip/4.txt": "trip/4.png"}.items():
            assert Path("photos", sidecar).read_text(encoding="utf-8") == texts[f"photos/{photo}"]
    assert "Café &lt;Luna&gt; &amp; Co" in Path("photos/3.png.xmp").read_text(encoding="utf-8")
    assert (Path("photos/1.txt").read_text(), Path("photos/2.png.xmp").read_text()) == ("my own words", "<broken")
    assert photos == {file: (Path(file).read_bytes(), Path(file).stat().st_ctime_ns) for file in FILES}


def test_sidecars_need_no_table(caption):
    status, said, _ = caption(FILES[0], "--sidecar", "txt")
    assert (status, said) == (0, f"{FILES[0]}\t{Path('photos/0.txt').read_text(encoding='utf-8')}")


def test_python_streams_a_result_or_an_error_for_each_photo(caption, tiny_model, words):
    captioner = Captioner(tiny_model, words)
    results = list(captioner.stream(["photos", b"no photo", "words", Path(FILES[0])]))
    assert [image for image, _ in results] == [*FILES, b"no photo", "words", Path(FILES[0])]
    assert [type(result) for _, result in results] == [*[Caption] * 5, NocrekError, NocrekError, Caption]
    assert results[0][1].caption == results[-1][1].caption == captioner.caption(FILES[0]).caption
    endless = captioner.stream(FILES[0] for _ in count())
    assert next(endless)[1].caption == results[0][1].caption


@pytest.mark.slow
def test_a_library_on_s3_gets_the_same_rows_from_a_cluster(caption, bucket):
    for file in [*FILES, "photos/@eaDir/0.png"]:
        Location.parse(f"{bucket}/{file}").write(Path(file if file in FILES else FILES[0]).read_bytes())
    caption("photos", "--output", "out.parquet", "--require", NAME)
    expected = [row | {"path": f"{bucket}/{row['path']}"} for row in rows()]
    command = [f"{bucket}/photos", "--output", f"{bucket}/out.parquet", "--sidecar", "xmp", "--require", NAME]
    with ray_session(cpus=1):
        import ray

        assert caption(*command, "--address", ray.get_runtime_context().gcs_address)[0] == 0
    output = Location.parse(f"{bucket}/out.parquet")
    found = pyarrow.parquet.read_table(output.path, filesystem=output.filesystem).to_pylist()
    assert [row | {"mentions": len(row["mentions"])} for row in found] == [row | {"mentions": 1} for row in expected]
    assert b"Luna" in Location.parse(f"{bucket}/{FILES[4]}.xmp").read()
    assert "0 captioned, 5 unchanged" in caption(*command)[1]
    printed = caption(f"{bucket}/photos", "--require", NAME)[1]
    assert printed.splitlines() == [f"{row['path']}\t{row['caption']}" for row in expected]
