import json
import shutil

import pytest
import torch

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import AnnotatedPhoto, attach_boxes, read_photos
from nocrek.data.held_out import LeakFilter, parse_held_out
from nocrek.data.plan import assign_splits
from nocrek.data.shards import Split
from nocrek.photos.images import load_image
from nocrek.vision.siglip import Siglip


def saved(tmp_path, name, content):
    (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Location.parse(tmp_path / name)


def test_shards_hold_what_the_extractor_gives(shards, shapes):
    split = Split.open(Location.parse(shards), "train")
    assert (len(split), len(split.manifest.shards), split.manifest.audit["photos_dropped"]) == (32, 5, 8)
    example = next(split.shards())[3]
    extractor = Siglip(split.manifest.extractor, torch.device("cpu"))
    image = load_image(shapes / example.id)
    torch.testing.assert_close(example.regions, extractor.regions([image])[0], atol=1e-3, rtol=0)
    assert example.captions[0] == "a green circle on a black background"


def test_the_first_region_is_siglips_own_embedding(shards):
    extractor = Siglip(Split.open(Location.parse(shards), "val").manifest.extractor, torch.device("cpu"))
    with torch.no_grad():
        output = extractor.vision(pixel_values=torch.randn(2, 3, 48, 48))
        regions = torch.nn.functional.normalize(extractor.pool(extractor.vision.head, output.last_hidden_state), dim=-1)
    torch.testing.assert_close(regions[:, 0], torch.nn.functional.normalize(output.pooler_output), atol=1e-3, rtol=0)
    assert regions.shape[1] == 14
    assert not torch.allclose(regions[:, 1], regions[:, 4], atol=1e-3)


@pytest.mark.slow
def test_prepare_resumes_and_refuses_to_replace(private_ray, cli, shards, shapes, tiny_checkpoints, tmp_path):
    output = shutil.copytree(shards, tmp_path / "out")
    command = ["prepare", shapes, "--output", output, "--shard-size", 7, "--extractor", tiny_checkpoints[0]]
    kept, lost = sorted((output / "train").glob("*.parquet"))[:2]
    lost.unlink()
    (output / "train" / "manifest.json").unlink()
    with pytest.raises(NocrekError, match="unfinished"):
        Split.open(Location.parse(output), "train")
    before = kept.stat().st_mtime_ns
    status, said, _ = cli(*command, "--held-out", "star")
    assert status == 0
    assert "65 of 72 photos are already extracted" in said
    assert kept.stat().st_mtime_ns == before
    assert sum(map(len, Split.open(Location.parse(output), "train").shards())) == 32

    assert "--overwrite" in cli(*command, "--held-out", "circle")[2]
    assert cli(*command, "--held-out", "star,moon", "--overwrite")[0] == 0
    assert list(Split.open(Location.parse(output), "val").manifest.held_out) == ["star", "moon"]


def test_bad_photos_are_named_before_any_extraction(cli, shapes, tmp_path):
    folder = shutil.copytree(shapes, tmp_path / "photos")
    (folder / "003.png").unlink()
    (folder / "070.png").write_bytes((folder / "070.png").read_bytes()[:200])
    status, _, messages = cli("prepare", folder, "--output", tmp_path / "out")
    assert status == 1
    assert "003.png: no such file" in messages
    assert "070.png: corrupt image" in messages
    assert not (tmp_path / "out").exists()


def test_a_missing_bucket_is_named(cli, bucket, shapes):
    assert "bucket 'absent' does not exist" in cli("prepare", shapes, "--output", "s3://absent/shards")[2]


def test_coco_captions_and_boxes(tmp_path):
    images = [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}]
    photos = read_photos(
        saved(tmp_path, "c.json", {"images": images, "annotations": [{"image_id": 7, "caption": "A\ndog "}]})
    )
    boxes = [{"image_id": 7, "category_id": 3, "bbox": [50, 50, 100, 25]}]
    instances = saved(
        tmp_path, "i.json", {"images": images, "annotations": boxes, "categories": [{"id": 3, "name": "dog"}]}
    )
    attach_boxes(photos, instances)
    assert photos == [AnnotatedPhoto("7", "a.jpg", ["A dog"], ["dog"], [[0.25, 0.5, 0.75, 0.75]])]
    with pytest.raises(NocrekError, match="not COCO caption JSON: 'caption' is missing"):
        read_photos(instances)


def test_karpathy_restval_is_train_and_flickr_has_no_cocoid(tmp_path):
    sentences = [{"raw": "A dog.", "tokens": ["a", "dog"]}]
    images = [
        {
            "filepath": "val2014",
            "filename": "a.jpg",
            "cocoid": 9,
            "imgid": 0,
            "split": "restval",
            "sentences": sentences,
        },
        {"filename": "b.jpg", "imgid": 1, "split": "test", "sentences": sentences},
    ]
    source = saved(tmp_path, "dataset.json", {"images": images})
    splits = assign_splits(read_photos(source), source, None, 0)
    found = {name: [(photo.id, photo.file) for photo in part] for name, part in splits.items()}
    assert found == {"train": [("9", "val2014/a.jpg")], "test": [("1", "b.jpg")]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "image,caption\nd/a.jpg,One\nd/a.jpg,Two\n"),
        ("c.csv", "File name;Caption 1;Caption 2\nd\\a.jpg;One;Two\n"),
        ("c.jsonl", '{"file_name": "d/a.jpg", "captions": ["One", "Two"]}\n'),
    ],
)
def test_tables_of_captions(tmp_path, name, content):
    assert read_photos(saved(tmp_path, name, content)) == [AnnotatedPhoto("d/a.jpg", "d/a.jpg", ["One", "Two"])]


def test_the_split_comes_from_the_files_name_or_from_a_share():
    photos = [AnnotatedPhoto(str(number), "") for number in range(20)]
    assert list(assign_splits(photos, Location("/test/captions_val2017.json"), None, 0)) == ["val"]
    splits = assign_splits(photos, Location("/test/interval.csv"), None, 0.25)
    assert {name: len(part) for name, part in splits.items()} == {"train": 15, "val": 5}


def test_held_out_words_are_found_in_every_form():
    leak_filter = LeakFilter(parse_held_out(["coco", "Mouse, fire truck|fire engine"]))
    for text in ("Two BUSES", "a pizza's crust", "a sofa-bed", "three mice", "red fire engines", "tennis racquet"):
        assert leak_filter.leaks(text), text
    assert not leak_filter.leaks("a busy business by a fire", "a truck")
    photos = [
        AnnotatedPhoto("1", "", ["a cat", "a zebra"]),
        AnnotatedPhoto("2", "", ["a cat"], ["tennis racket", "cat"], [[0], [1]]),
    ]
    expected = [AnnotatedPhoto("2", "", ["a cat"], ["cat"], [[1]])], {"photos_dropped": 1, "tags_dropped": 1}
    assert leak_filter.clean(photos) == expected
