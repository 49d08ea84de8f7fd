"""Files that earlier releases wrote. The store's test is in test_versions.py."""

from pathlib import Path

import pytest
import torch

from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.data.shards import Split
from nocrek.knowledge.entry import Entry
from nocrek.library.journal import Journal
from nocrek.models.bundle import Model
from nocrek.vision.photo import Photo
from nocrek.vocabulary.embedding import EmbeddedEntries

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("model-1", ["yak ox", "yak near yak Elk"]),
        ("model-2", ["near ox", "near Elk"]),
        ("model-3", ["near ox", "near Elk"]),
    ],
)
def test_each_formats_model_gives_its_captions_for_the_first_shards(model, expected):
    examples = list(Split.open(Location.parse(RELEASED / "shards-1"), "val").examples())
    assert (examples[0].captions, examples[0].tags, examples[0].boxes) == (["a red ox"], ["ox"], [[0, 0, 0.5, 0.5]])
    regions = torch.stack([example.regions for example in examples])
    keys = regions[:, 0].float()
    knowledge = EmbeddedEntries(0, (Entry("ox").over(), Entry("Elk").over()), keys, 0 * keys, 0 * keys)
    pipeline = Pipeline(Model.load(RELEASED / model), knowledge, torch.device("cpu"))
    no_bar = pipeline.constraints(CaptionOptions(min_confidence=0), pipeline.vocabulary())
    captions = pipeline.run(list(map(Photo, regions)), no_bar)
    assert [it.caption for it in captions] == expected
    assert [it.retrieved[0].score for it in captions] == pytest.approx([63.59, 74.72], abs=0.02)  # Keys are in fp16.


def test_the_second_formats_journal_opens_with_its_boxes():
    [record] = Journal(Location.parse(RELEASED / "library-2"), pytest.fail).records.values()
    assert (record.path, record.caption, record.names) == ("photos/a.jpg", "Luna on a bed", ["Luna"])
    assert record.detections[0]["box"] == record.mentions[0]["box"] == [0, 0.25, 0.5, 1]
