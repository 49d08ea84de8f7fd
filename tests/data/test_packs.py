"""WebDataset's tar files and the Hub's Parquet files give the shards that their photos would give as files."""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from nocrek import NocrekError, preparing
from nocrek.common.storage import Location
from nocrek.data import extraction
from nocrek.data.shards import Split
from nocrek.preparing import prepare


def jpeg(number):
    Image.new("RGB", (20, 16), (40 * number, 200 - 30 * number, 90)).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()


PHOTOS = {f"{number}.jpg": (jpeg(number), f"A kite, number {number}.") for number in range(6)}


def tar(files, mode="w"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def webdataset(names, mode="w"):
    """Captions in .txt and .json files by turns, before and after their photos."""
    files = []
    for name in names:
        (data, caption), stem = PHOTOS[name], name[0]
        if int(stem) % 2:
            files += [(f"./{stem}.json", json.dumps({"caption": caption, "width": 20}).encode()), (f"./{name}", data)]
        else:
            files += [(name, data), (f"{stem}.cls", b"3"), (f"{stem}.txt", caption.encode()), (f"._{name}", b"x")]
    return tar(files, mode)


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), data := io.BytesIO(), row_group_size=4)
    return data.getvalue()


NAMES = list(PHOTOS)
HUB_ROWS = [{"picture": {"bytes": data, "path": name}, "text": text} for name, (data, text) in PHOTOS.items()]
SETS = {
    "webdataset": lambda: {
        "00000.tar": webdataset(NAMES[:4]),
        "00001.tar.gz": webdataset(NAMES[4:], "w:gz"),
        "00000.parquet": parquet([{"caption": "Only metadata.", "key": "0"}]),
        "00000_stats.json": b"{}",
    },
    "hub": lambda: {"data/train-00000-of-00001.parquet": parquet(HUB_ROWS), "README.md": b"", "logo.jpg": jpeg(0)},
}


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(
        extraction, "map_on_pool", lambda start, jobs, *_, **__: map(start(torch.get_num_threads()), jobs)
    )
    monkeypatch.setattr(extraction, "require_shared", lambda *_: None)
    for module in (extraction, preparing):
        monkeypatch.setattr(module, "ray_session", lambda cpus: io.BytesIO())


@pytest.fixture
def prepared(tiny_checkpoints, tmp_path):
    """Writes files, prepares their folder, and returns each photo's split, captions and features by its id."""

    def run(files, folder=tmp_path / "set", **options):
        for name, data in files.items():
            (Location.parse(folder) / name).write(data)
        output = Location.parse(tmp_path / f"out{len(list(tmp_path.iterdir()))}")
        result = prepare(folder, output.path, extractor=tiny_checkpoints[0], shard_size=4, **options)
        examples = [(name, example) for name in result.photos for example in Split.open(output, name).examples()]
        assert sum(result.photos.values()) == len(examples)
        return {example.id: (name, example.captions, example.regions) for name, example in examples}

    return run


def assert_same(found, expected):
    assert {key: value[:2] for key, value in found.items()} == {key: value[:2] for key, value in expected.items()}
    assert all(torch.allclose(found[key][2], expected[key][2], atol=2e-3) for key in expected)
    assert not torch.allclose(found["0.jpg"][2], expected["1.jpg"][2], atol=2e-3)


def as_files():
    texts = {f"{name}.txt": text.encode() for name, (_, text) in PHOTOS.items()}
    return texts | {name: data for name, (data, _) in PHOTOS.items()}


@pytest.mark.parametrize("kind", SETS)
def test_packed_photos_give_what_files_give(in_process, prepared, tmp_path, kind):
    assert_same(prepared(SETS[kind](), val_share=0.4), prepared(as_files(), tmp_path / "files", val_share=0.4))


@pytest.mark.slow
def test_packs_are_read_from_s3_on_ray(private_ray, prepared, bucket, tmp_path, request):
    files = {"train/0.tar": webdataset(NAMES[:4]), "train/1.parquet": parquet(HUB_ROWS[4:])}
    found = prepared(files, f"{bucket}/set")
    request.getfixturevalue("in_process")
    assert_same(found, prepared(as_files()))


def test_a_table_may_repeat_a_photo_and_name_none(in_process, prepared):
    rows = [{"image": jpeg(n), "sentences": {"raw": text}} for n, text in [(0, "A."), (1, "B."), (0, "C.")]]
    found = prepared({"train-0.parquet": parquet(rows), "validation-0.parquet": parquet(rows[1:2])})
    assert [value[:2] for value in found.values()] == [("train", ["A.", "C."]), ("train", ["B."]), ("val", ["B."])]


def test_a_bad_photo_in_a_pack_is_named_or_skipped(in_process, prepared):
    files = {"a.tar": tar([("0.jpg", jpeg(0)), ("0.txt", b"A."), ("1.jpg", jpeg(1)[:300]), ("1.txt", b"B.")])}
    with pytest.raises(NocrekError, match=r"a\.tar, 1\.jpg: corrupt image"):
        prepared(files)
    assert list(prepared(files, skip_bad=True)) == ["0.jpg"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.tar", webdataset(NAMES)[:1000]),
        ("a.tar", webdataset(NAMES)[:4608]),  # Between two samples.
        ("a.tgz", webdataset(NAMES, "w:gz")[:-300]),
        ("a.parquet", parquet(HUB_ROWS)[:-9]),
    ],
    ids=range(4),
)
def test_a_pack_that_is_cut_short_is_refused(in_process, prepared, name, data):
    with pytest.raises(NocrekError, match=f"{name}: damaged or cut short"):
        prepared({name: data})
