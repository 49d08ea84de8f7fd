"""`nocrek caption --output`, with a model that captions in milliseconds. test_library_on_hosts.py has two hosts."""
# ruff: noqa: F811

import csv
import hashlib
import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest
import ray
from libraries import BOX, FILES, NAME, READERS, caption, encoded, rows, seen, words  # noqa: F401

from nocrek import Caption, Captioner, KnowledgeStore, NocrekError
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.lock import run_lock
from nocrek.common.storage import Location
from nocrek.library import job
from nocrek.library.features import Features
from nocrek.library.index import INDEX, Damaged, Index
from nocrek.library.journal import Journal
from nocrek.library.table import read_table
from nocrek.library.xmp.document import Document
from nocrek.vision.siglip import Siglip

TURNED = """<RDF xmlns="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/></RDF>"""


@pytest.mark.parametrize("suffix", READERS)
def test_each_file_gets_a_row_that_pyarrow_and_evaluate_read(caption, cli, words, suffix):
    Path("photos/bad.jpg").write_text("no photo")
    plain = [json.loads(line) for line in caption("photos", "--json", "--require", NAME)[1].splitlines()]
    status, said, messages = caption("photos", "photos/1.png", "--output", f"out.{suffix}", "--require", NAME)
    assert (status, "6 photos: 5 captioned, 0 unchanged, 1 failed" in said, "photos/s" in messages) == (1, True, True)
    for row, line in zip(rows(f"out.{suffix}"), plain, strict=True):
        assert (row["path"], row["caption"] or None) == (line["image"], line.get("caption"))
        assert row["sha256"] == hashlib.sha256(Path(row["path"]).read_bytes()).hexdigest()
        assert (row["error"] or None, row["knowledge_version"]) == (line.get("error"), words.version)
        mentions = json.loads(row["mentions"]) if suffix == "csv" else row["mentions"]
        assert [row["caption"][said["start"] : said["end"]] for said in mentions] == ([] if row["error"] else [NAME])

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
    assert "2 photo(s) of earlier runs are gone" in messages
    caption("photos", "--output", "fresh.parquet")
    assert rows() == rows("fresh.parquet")


def test_recaptioning_needs_no_encoder_unless_features_are_lost(caption, encoded, words):
    caption("photos", "--output", "out.parquet")
    new = words.add("QX-9", definition="a circle")
    assert "5 captioned (5 from kept features)" in caption("photos", "--output", "out.parquet")[1]
    assert {row["knowledge_version"] for row in rows()} == {new}
    command = ["photos", "--output", "out.parquet", "--require", "QX-9"]
    assert "were made with other options; pass --recaption" in caption(*command)[2]
    assert "5 captioned (5 from kept features)" in caption(*command, "--recaption")[1]
    again = rows()
    assert ({(row["knowledge_version"], "QX-9" in row["caption"]) for row in again}, sum(encoded)) == ({(new, True)}, 5)

    (shard := next(Path("out.parquet.nocrek").glob("features/*/*-1.parquet"))).write_text("damaged")
    status, _, messages = caption(*command, "--recaption")
    assert (status, f"{shard.name} is damaged" in messages, rows(), sum(encoded)) == (0, True, again, 6)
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
    assert writes == 9  # Features and a journal file for each batch, the table, the index and the joined journal.


@pytest.mark.parametrize("first", [[], ["--recaption"]])
def test_a_stopped_run_ends_with_one_version_of_the_knowledge(caption, encoded, words, monkeypatch, first):
    caption(FILES[0], "--output", "warm.csv")  # The store's keys are written now.
    if first:
        caption("photos", "--output", "out.parquet")
    assert stopped(caption, monkeypatch, 2, "photos", "--output", "out.parquet", *first)
    version, before = words.add("QX-9", definition="a circle"), sum(encoded)
    caption("photos", "--output", "out.parquet")
    assert [row["knowledge_version"] for row in rows()] == [version] * 5
    assert sum(encoded) - before == (0 if first else 3)


def test_a_word_that_is_added_during_a_run_waits_for_the_next(caption, words, monkeypatch):
    version, scenes, numbers = words.version, Siglip.scenes, count()
    monkeypatch.setattr(
        Siglip, "scenes", lambda *given: words.add(f"QX-{next(numbers)}", definition="a circle") and scenes(*given)
    )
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
        (["photos", "--tags-only", "--alternatives", "3"], "has no --alternatives"),
        (["photos", "--changes"], "--changes goes with --output"),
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


def test_text_sidecars_follow_the_captions_without_a_table_and_after_a_move(caption):
    caption("photos", "--sidecar", "txt")
    Path("photos/1.txt").write_text("my own words")
    Path("photos").rename("moved")
    for suffix in ("png", "txt"):
        Path(f"moved/2.{suffix}").rename(f"moved/renamed.{suffix}")
    caption("moved", "--sidecar", "txt", "--require", NAME)
    texts = {path.stem: NAME in path.read_text(encoding="utf-8") for path in Path("moved").rglob("*.txt")}
    assert texts == {"0": True, "1": False, "renamed": True, "3": True, "4": True}


def test_a_restored_store_is_noticed(caption, words):
    shutil.copytree("words", "backup")
    version = words.add("QX-9", definition="a circle")
    caption("photos", "--output", "out.parquet")
    shutil.rmtree("words")
    assert KnowledgeStore(Path("backup").rename("words")).add("QX-8", definition="a square") == version
    assert "5 captioned (5 from kept features)" in caption("photos", "--output", "out.parquet")[1]
    assert "0 captioned" in caption("photos", "--output", "out.parquet")[1]


def test_a_forgotten_store_is_refused(caption, cli, tiny_model, words, monkeypatch):
    caption("photos", "--output", "out.parquet")
    opened = Pipeline.open(tiny_model, words.uri)
    monkeypatch.setattr(Pipeline, "open", lambda *_, **__: opened)  # The default vocabulary would take seconds.
    status, _, messages = cli("caption", "photos", "--model", tiny_model, "--output", "out.parquet")
    assert (status, f"were made with --knowledge {Path('words').resolve()}; pass" in messages) == (1, True)


def test_new_weights_under_an_old_name_are_encoded_again(caption, encoded, monkeypatch):
    caption("photos", "--output", "out.parquet")
    monkeypatch.setattr("nocrek.vision.spec.weights_digest", lambda _: "")  # As for a model that noted none.
    assert ("5 captioned, 0" in caption("photos", "--output", "out.parquet")[1], sum(encoded)) == (True, 10)


def damaged(message):
    raise Damaged(message)


def test_no_flipped_byte_in_kept_files_changes_a_result(caption, seen):
    seen[NAME] = {FILES[0]: 0.9}
    caption(FILES[0], "--output", "out.parquet")
    work, random = Location.parse("out.parquet.nocrek"), Random(0)
    (record,) = Journal(work, print).records.values()
    features = Features(work, "", {})
    readers = {
        record.features: lambda: features.read_regions(record.features)[record.content].regions.tolist(),
        record.looks: lambda: features.read_looks(record.looks)[record.content][NAME].tolist(),
        INDEX: lambda: Index.read(work).vectors.tolist(),
    }
    journal = {f"journal/{(work / 'journal').children()[0]}": lambda: Journal(work, damaged).records}
    for name, read in (readers | journal).items():
        whole, expected = (file := Path(work.path, name)).read_bytes(), read()
        for place in random.sample(range(len(whole)), 50):
            file.write_bytes(whole[:place] + bytes([whole[place] ^ random.randrange(1, 256)]) + whole[place + 1 :])
            with suppress(Damaged):
                assert read() == expected
        file.write_bytes(whole)
    before = rows()
    for name in readers:
        Path(work.path, name).write_text("damaged")
    messages = caption(FILES[0], "--output", "out.parquet")[2]
    assert (f"{INDEX} is damaged" in messages, f"{record.features} is damaged" in messages) == (True, True)
    assert (rows(), len(Index.read(work).vectors)) == (before, 1)


def test_identical_files_are_encoded_once_unless_one_is_turned(caption, encoded):
    for name in ("a.png", "b.png", "c.png", "turned.png"):
        shutil.copy(FILES[0], Path("photos", name))
    Path("photos/turned.png.xmp").write_text(TURNED)
    Path("photos/0.nef").write_bytes(b"the RAW file of a pair")
    shutil.copy(FILES[0], "photos/0.jpg")
    assert "11 photos: 11 captioned" in caption("photos", "--output", "out.parquet")[1]
    captions = {row["path"]: row["caption"] for row in rows()}
    assert (sum(encoded), captions["photos/0.nef"], captions["photos/c.png"]) == (6, *[captions[FILES[0]]] * 2)
    assert "0 captioned, 11 unchanged" in caption("photos", "--output", "out.parquet")[1]


def test_a_second_run_on_one_output_is_refused(caption):
    with run_lock(Location.parse("out.parquet.nocrek")):
        status, _, messages = caption("photos", "--output", "out.parquet")
    assert (status, "another process is still running" in messages, Path("out.parquet").exists()) == (1, True, False)


@pytest.mark.parametrize("suffix", READERS)
def test_boxes_and_candidates_reach_the_table_and_the_sidecars(caption, seen, suffix):
    seen[NAME] = {FILES[0]: 0.875, FILES[1]: 0.375}
    caption("photos", "--output", f"out.{suffix}", "--sidecar", "xmp", "--draw", "drawn")
    sure, unsure, *_ = read_table(Location.parse(f"out.{suffix}")).to_pylist()
    assert [(found["name"], found["confidence"], found["box"]) for found in sure["detections"]] == [
        (NAME, 0.875, list(BOX))
    ]
    assert [mention["box"] for mention in sure["mentions"]] == [list(BOX)]
    assert (unsure["detections"], [found["confidence"] for found in unsure["candidates"]]) == ([], [0.375])
    assert ["mwg-rs:Regions" in Path(f"{file}.xmp").read_text(encoding="utf-8") for file in FILES[:2]] == [True, False]
    assert len(list(Path("drawn").rglob("*.jpg"))) == len(FILES)


def test_new_knowledge_needs_no_look_twice_and_its_changes_are_told(caption, seen, words, monkeypatch):
    seen[NAME] = {FILES[0]: 0.9, FILES[1]: 0.9}
    caption("photos", "--output", "out.parquet")
    words.add("QX-8", definition="a square")
    with monkeypatch.context() as patch:
        patch.setattr("nocrek.library.worker.load_image", lambda file: pytest.fail(f"{file} was read again"))
        assert "5 captioned (5 from kept features)" in caption("photos", "--output", "out.parquet")[1]
    assert [len(row["detections"]) for row in rows()] == [1, 1, 0, 0, 0]

    for name in (NAME, "QX-8"):
        words.remove(name)
    words.add("QX-9", definition="a circle")
    seen.clear()
    seen["QX-9"] = {FILES[1]: 0.9}
    _, said, messages = caption("photos", "--output", "out.parquet", "--json")
    assert json.loads(said)["changes"] == {NAME: {"gained": 0, "lost": 2}, "QX-9": {"gained": 1, "lost": 0}}
    assert "QX-9: 1 photo(s) gained this name, and 0 lost it" in messages
    assert len(list(Path("out.parquet.nocrek").rglob("*.looks"))) == 3  # One for each batch.
    _, said, messages = caption("photos", "--output", "out.parquet", "--changes")
    listed = [f"lost\t{NAME}\t{FILES[0]}", f"lost\t{NAME}\t{FILES[1]}", f"gained\tQX-9\t{FILES[1]}"]
    assert (said.splitlines()[:-1], "gained this name" in messages) == (listed, False)


def test_tags_only_gives_keywords_and_no_sentence(caption, seen, words):
    seen[NAME] = {FILES[0]: 0.9}
    caption(FILES[0], "--sidecar", "xmp", "--sidecar", "txt")
    command = [FILES[0], "--tags-only", "--sidecar", "xmp", "--sidecar", "txt", "--require", "circle"]
    keywords = json.loads(caption(*command, "--json")[1])["keywords"]
    assert (keywords[0], keywords[-1]) == (NAME, "circle")
    assert caption(*command)[1] == f"{FILES[0]}\t{Path('photos/0.txt').read_text(encoding='utf-8')}"
    caption(*command, "--output", "out.parquet")
    assert [(row["caption"], row["keywords"]) for row in rows()] == [(None, keywords)]
    sidecar = Document(Path(f"{FILES[0]}.xmp").read_bytes())
    assert (sidecar.values("dc:description"), sidecar.values("dc:subject")) == ([], keywords)


def test_python_streams_a_result_or_an_error_for_each_photo(caption, tiny_model, words):
    captioner = Captioner(tiny_model, words)
    results = list(captioner.stream(["photos", b"no photo", "words", Path(FILES[0])]))
    assert [image for image, _ in results] == [*FILES, b"no photo", "words", Path(FILES[0])]
    assert [type(result) for _, result in results] == [*[Caption] * 5, NocrekError, NocrekError, Caption]
    assert results[0][1].caption == results[-1][1].caption == captioner.caption(FILES[0]).caption
    endless = captioner.stream(FILES[0] for _ in count())
    assert next(endless)[1].caption == results[0][1].caption


@pytest.mark.slow
def test_a_library_on_s3_gets_the_same_rows_from_a_cluster(caption, bucket, private_ray):
    for file in [*FILES, "photos/@eaDir/0.png"]:
        Location.parse(f"{bucket}/{file}").write(Path(file if file in FILES else FILES[0]).read_bytes())
    caption("photos", "--output", "out.parquet", "--require", NAME)
    expected = [row | {"path": f"{bucket}/{row['path']}"} for row in rows()]
    command = [f"{bucket}/photos", "--output", f"{bucket}/out.parquet", "--sidecar", "xmp", "--require", NAME]
    assert caption(*command, "--address", ray.get_runtime_context().gcs_address)[0] == 0
    output = Location.parse(f"{bucket}/out.parquet")
    found = pyarrow.parquet.read_table(output.path, filesystem=output.filesystem).to_pylist()
    assert [row | {"mentions": len(row["mentions"])} for row in found] == [row | {"mentions": 1} for row in expected]
    assert b"Luna" in Location.parse(f"{bucket}/{FILES[4]}.xmp").read()
    assert "0 captioned, 5 unchanged" in caption(*command)[1]
    printed = caption(f"{bucket}/photos", "--require", NAME)[1]
    assert printed.splitlines() == [f"{row['path']}\t{row['caption']}" for row in expected]
