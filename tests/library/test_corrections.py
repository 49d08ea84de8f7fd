"""`nocrek correct`, and the runs that follow it."""

import shutil
from pathlib import Path

import pytest
from libraries import BOX, FILES, NAME, caption, rows, seen, words  # noqa: F401

from nocrek import KnowledgeStore

# ruff: noqa: F811


def found(key="detections"):
    return {
        Path(row["path"]).name: [(thing["name"], thing["confidence"]) for thing in row[key]]
        for row in rows()
        if row[key]
    }


def test_a_verdict_holds_after_a_rerun_a_move_a_rename_and_an_export(caption, cli, tiny_model, words, seen):
    def knowledge(*arguments, store=words):
        status, _, errors = cli(*arguments, "--knowledge", store.uri)
        assert status == 0, errors

    seen[NAME] = {FILES[0]: 0.875, FILES[1]: 0.375, FILES[2]: 0.375}
    run = ["photos", "--output", "out.parquet", "--min-confidence", 0.5, "--sidecar", "xmp"]
    with pytest.MonkeyPatch.context() as patch:  # The script has no subset of the vocabulary in mind.
        patch.setattr("nocrek.captioning.constraints.Constraints.recognisable", None)
        caption(*run)
        assert (found(), list(found("candidates"))) == ({"0.png": [(NAME, 0.875)]}, ["1.png", "2.png"])
        for file, flag in zip(FILES, ["--is-not", "--is", "--is-not"], strict=False):
            knowledge("correct", file, flag, NAME, "--model", tiny_model)
        caption(*run)
        assert (found(), found("mentions"), found("candidates")) == (*[{"1.png": [(NAME, 1)]}] * 2, {})
        assert rows()[1]["detections"][0]["box"] == list(BOX)
        assert ["Luna" in Path(f"{file}.xmp").read_text() for file in FILES[:3]] == [False, True, False]

        knowledge("knowledge", "rename", NAME, "Mia", "--model", tiny_model)
        knowledge("knowledge", "export", "words.zip")
        copy = KnowledgeStore.create("copy", empty=True)
        knowledge("knowledge", "import", "words.zip", "--model", tiny_model, store=copy)
        assert copy.entries()[0].verdicts == words.entries()[0].verdicts
        shutil.copy(FILES[1], "photos/trip/moved.png")
        Path(FILES[1]).unlink()
        del seen[NAME]
        seen["Mia"] = {FILES[0]: 0.875}
        caption(*run, "--knowledge", copy.uri)
        assert found() == found("mentions") == {"moved.png": [("Mia", 1)]}
