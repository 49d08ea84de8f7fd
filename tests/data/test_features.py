"""The four formats of imported features."""

import base64
import json

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.data.importing import read_features
from nocrek.data.shards import Split

FEATURES = np.random.default_rng(0).random((3, 2048), np.float32)
PIXELS = np.array([[0, 0, 100, 50], [50, 25, 200, 100], [20, 10, 40, 20]], np.float32)  # Of 200 × 100.
CORNERS = PIXELS / np.array([200, 100, 200, 100], np.float32)
LABELS = [("cat", 0.5), ("zebra", 0.9), ("dog", 0.1)]


def encoded(values):
    return base64.b64encode(np.ascontiguousarray(values).tobytes()).decode()


def tsv(file, rows):
    file.write_text("".join("\t".join(map(str, row)) + "\r\n" for row in rows))
    return file


def write(layout, folder, ids=(9, 7), features=FEATURES):
    """The arguments that name the features, and the file that holds them."""
    if layout == "bottom-up":
        file = tsv(folder / "a.tsv.0", [[key, 200, 100, 3, encoded(PIXELS), encoded(features)] for key in ids])
        return ["--features", file], file
    if layout == "lxmert":
        (folder / "vocab.txt").write_text("dog\ncat,cats\nzebra\n")
        labels = [encoded(np.array([1, 2, 0])), encoded(np.array([0.5, 0.9, 0.1], np.float32))] * 2
        rest = [3, encoded(PIXELS), encoded(features)]
        file = tsv(folder / "a.tsv", [[f"COCO_val2014_{key:012d}", 100, 200, *labels, *rest] for key in ids])
        return ["--features", file, "--labels", folder / "vocab.txt"], file
    if layout == "oscar":
        values = np.hstack([features, CORNERS, np.full((3, 2), 9, np.float32)])
        file = tsv(folder / "f.tsv", [[key, json.dumps({"num_boxes": 3, "features": encoded(values)})] for key in ids])
        labels = json.dumps([{"class": name, "conf": confidence} for name, confidence in LABELS])
        tsv(folder / "l.tsv", [[f"{key:012d}", labels] for key in reversed(ids)])
        (folder / "a.yaml").write_text("feature: f.tsv\nlabel: l.tsv\nimg: never-shipped.tsv\ncaption: captions.json\n")
        return ["--features", folder / "a.yaml"], file
    with h5py.File(folder / "a.h5", "w") as file:
        for name, value in {"image_id": ids, "width": 200, "height": 100, "num_boxes": 3}.items():
            file[name] = np.broadcast_to(value, len(ids))
        for name, values in {"features": features, "boxes": PIXELS}.items():
            if layout == "dense hdf5":
                file[name] = np.stack([np.vstack([values, values])] * len(ids))
            else:
                rows = file.create_dataset(name, (len(ids),), h5py.vlen_dtype(np.float32))
                for place in range(len(ids)):
                    rows[place] = values.flatten()
    notes = [{"image_id": key, "category_id": n, "score": LABELS[n][1]} for key in ids for n in range(3)]
    categories = [{"id": n, "name": name} for n, (name, _) in enumerate(LABELS)]
    (folder / "boxes.json").write_text(json.dumps({"annotations": notes, "categories": categories}))
    return ["--features", folder / "a.h5", "--labels", folder / "boxes.json"], folder / "a.h5"


LAYOUTS = ["bottom-up", "lxmert", "oscar", "hdf5", "dense hdf5"]


@pytest.fixture
def prepare(cli, tmp_path):
    (tmp_path / "captions.json").write_text(
        json.dumps([{"image_id": key, "caption": f"photo {key}"} for key in (7, 9)])
    )
    return lambda *more: cli(
        "prepare", tmp_path / "captions.json", "--output", tmp_path / "out", "--shard-size", 1, *more
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_format_gives_the_same_regions(prepare, tmp_path, layout):
    status, _, messages = prepare(*write(layout, tmp_path, ids=(9, 5, 7))[0], "--held-out", "zebra")
    assert status == 0, messages
    examples = list(Split.open(Location.parse(tmp_path / "out"), "train").examples())
    assert [(example.id, example.captions) for example in examples] == [("9", ["photo 9"]), ("7", ["photo 7"])]
    expected = torch.zeros(50, 2054)
    expected[:3] = torch.from_numpy(np.hstack([FEATURES, CORNERS, CORNERS[:, 2:] - CORNERS[:, :2]]))
    torch.testing.assert_close(examples[1].regions, expected.half())
    assert examples[1].detected == ([] if layout == "bottom-up" else ["cat"])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("fault", "cause"), [("cut", "cut short"), ("narrow", "wide"), ("missing", "the id 7")])
def test_a_bad_file_is_named_and_leaves_no_whole_split(prepare, tmp_path, layout, fault, cause):
    features = FEATURES[:, :1024] if fault == "narrow" else FEATURES
    arguments, file = write(layout, tmp_path, (9,) if fault == "missing" else (9, 7), features)
    if fault == "cut":
        file.write_bytes(file.read_bytes()[:-1001])
    status, _, messages = prepare(*arguments)
    assert (status, cause in messages) == (1, True), messages
    assert str(arguments[1] if fault == "missing" else file) in messages
    if fault == "narrow" or (fault == "cut" and "hdf5" not in layout):
        assert f"row {1 if fault == 'narrow' else 2}:" in messages
    with pytest.raises(NocrekError, match=r"unfinished|not been prepared"):
        Split.open(Location.parse(tmp_path / "out"), "train")


def test_oscars_yaml_names_the_captions_too_and_ids_choose_photos(cli, prepare, tmp_path):
    write("oscar", tmp_path)
    (tmp_path / "ids.json").write_text(json.dumps({"train": {"9": 1}, "val": {"7": 1}}))
    arguments = ["prepare", tmp_path / "a.yaml", "--output", tmp_path / "out", "--ids", tmp_path / "ids.json"]
    assert "--id-list" in cli(*arguments)[2]
    assert "1 photos" in cli(*arguments, "--id-list", "val", "--split", "val")[1]


def test_real_samples(shared):
    rows = list(read_features(Location.parse(shared / "formats/lxmert_obj36.tsv"), None))
    assert [row.features.shape for row in rows] == [(36, 2048)] * 3
    assert rows[0].id == "132417"
    assert all(0.9 < row.corners[:, 2].max() <= 1 and 0.9 < row.corners[:, 3].max() <= 1 for row in rows)
    with pytest.raises(NocrekError, match="names no feature file"):
        next(read_features(Location.parse(shared / "formats/vinvl/train.yaml"), None))


@given(st.sampled_from(LAYOUTS[:3]), st.integers(0, 150), st.binary(max_size=6), st.integers(0, 9))
def test_a_damaged_row_is_read_or_refused(tmp_path_factory, layout, place, junk, removed):
    arguments, file = write(layout, tmp_path_factory.mktemp("features"), ids=(9,))
    data = file.read_bytes()
    file.write_bytes(data[:place] + junk + data[place + removed :])
    try:
        assert all(row.features.shape == (3, 2048) for row in read_features(Location.parse(arguments[1]), None))
    except NocrekError as error:
        assert f"{file}, row " in str(error)
