"""The layouts of public caption sets, each with the same two photos."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from nocrek import NocrekError
from nocrek.common.storage import Location
from nocrek.data import extraction
from nocrek.data.captions.annotations import attach_boxes, read_photos, spacing_notice
from nocrek.data.captions.matching import pair_photos
from nocrek.data.captions.photo import AnnotatedPhoto
from nocrek.data.shards import Split
from nocrek.evaluation.results import read_results

CAPTIONS = {"kite.jpg": ['"Go" is on a kite .', "A kite, high up ."], "mug.jpg": ["A cook's mug .", 'A mug of 4"']}
ROWS = [(index, file, n, text) for index, (file, texts) in enumerate(CAPTIONS.items()) for n, text in enumerate(texts)]
IMAGES = [{"id": index, "file_name": file} for index, file in enumerate(CAPTIONS)]


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def lines(rows):
    return "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows)


def saved(folder, name, content):
    source = Location.parse(folder / name)
    source.write((content if isinstance(content, str) else json.dumps(content)).encode())
    return source


LAYOUTS = {
    "Flickr8k.token.txt": lines(f"{file}#{n}\t{text}" for _, file, n, text in ROWS),
    "no_header.csv": lines(f"{file},{quoted(text)}" for _, file, _, text in ROWS),
    "results.csv": lines(
        ["image_name| comment_number| comment", *(f"{file}| {n}| {text}" for _, file, n, text in ROWS)]
    ).replace("1| A mug", "1   A mug"),
    "flickr_annotations_30k.csv": "raw,sentids,split,filename,img_id\n"
    + lines(f'{quoted(json.dumps(texts))},"[0, 1]",val,{file},{n}' for n, (file, texts) in enumerate(CAPTIONS.items())),
    "pandas.csv": ",image,caption\n" + lines(f"0,{file},{quoted(repr(texts))}" for file, texts in CAPTIONS.items()),
    "TextCaps_0.1_val.json": {
        "dataset_name": "textcaps",
        "data": [
            {"image_id": file[:-4], "image_name": file[:-4], "image_path": file, "set_name": "val", "caption_str": text}
            | {"reference_strs": CAPTIONS[file]}
            for _, file, _, text in ROWS
        ],
    },
    "vizwiz.json": {
        "images": IMAGES,
        "annotations": [
            *({"image_id": i, "caption": text, "is_rejected": False, "is_precanned": False} for i, _, _, text in ROWS),
            {"image_id": 0, "caption": "asdf", "is_rejected": True, "is_precanned": False},
            {"image_id": 1, "caption": "Too blurred to tell.", "is_rejected": False, "is_precanned": True},
        ],
    },
    "blip_train.json": [{"image": file, "caption": text, "image_id": f"coco_{i}"} for i, file, _, text in ROWS],
    "blip_val.json": [{"image": file, "caption": texts} for file, texts in CAPTIONS.items()],
    "metadata.jsonl": lines({"file_name": file, "prompt": text} for _, file, _, text in ROWS),
    "mapping.json": CAPTIONS,
    "inline.json": {"images": [{"file_name": file, "captions": texts} for file, texts in CAPTIONS.items()]},
    "ids_of_rows.csv": "image_id,image,caption\n"
    + lines(f"{n},{file},{quoted(text)}" for n, (_, file, _, text) in enumerate(ROWS)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_captions(tmp_path, name):
    assert {photo.file: photo.captions for photo in read_photos(saved(tmp_path, name, LAYOUTS[name]))} == CAPTIONS


def test_parquet_metadata(tmp_path):
    pq.write_table(
        pa.table({"file_name": list(CAPTIONS), "text": list(CAPTIONS.values())}), tmp_path / "metadata.parquet"
    )
    assert {photo.file: photo.captions for photo in read_photos(Location.parse(tmp_path))} == CAPTIONS


@pytest.mark.parametrize(
    "item", [{"image": "a.jpg", "image_id": "coco_42"}, {"image": "val2014/COCO_val2014_000000000042.jpg"}]
)
def test_blips_ids_are_cocos(tmp_path, item):
    assert read_photos(saved(tmp_path, "blip.json", [item | {"caption": "A kite."}]))[0].id == "42"


def test_an_unknown_key_is_named_and_a_test_set_needs_no_captions(tmp_path):
    item = {"image_id": "0f3a", "image_path": "test/0f3a.jpg", "set_name": "test"}
    assert read_photos(saved(tmp_path, "a.json", {"data": [item]})) == [
        AnnotatedPhoto("0f3a", "test/0f3a.jpg", split="test")
    ]
    with pytest.raises(NocrekError, match=r"'set_name', 'story'; the caption is read from caption, .*prompt"):
        read_photos(saved(tmp_path, "a.jsonl", item | {"story": "A kite in the sky."}))


@pytest.fixture
def prepared(cli, tiny_checkpoints, tmp_path, monkeypatch):
    """Runs `prepare` without Ray, and returns each split's captions by id, or the error."""

    def without_ray(jobs, images, spec, already_done):
        for job in jobs:
            extraction.ShardWriter(images, spec, extraction.torch.get_num_threads(), "fp32").write(job)

    def run(source, *options, output="out"):
        output = tmp_path / output
        status, _, messages = cli("prepare", source, "--output", output, "--extractor", tiny_checkpoints[0], *options)
        splits = {part.name: Split.open(Location.parse(output), part.name) for part in output.glob("*") if not status}
        return {name: {row.id: row.captions for row in part.examples()} for name, part in splits.items()} or messages

    monkeypatch.setattr(extraction, "extract", without_ray)
    return run


def draw(folder, *files):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "teal").save(folder / file)


def test_splits_come_from_folders(prepared, tmp_path):
    root = tmp_path / "set"
    draw(root, "train/a.jpg", "validation/a.jpg")
    saved(root, "train/metadata.jsonl", {"file_name": "a.jpg", "text": "A kite."})
    saved(root, "validation/metadata.csv", "file_name,text\na.jpg,A mug.")
    saved(root, "dataset_infos.json", {})
    assert prepared(root) == {"train": {"train/a.jpg": ["A kite."]}, "val": {"validation/a.jpg": ["A mug."]}}
    for n, source in enumerate([root / "validation", root / "validation/metadata.csv"]):
        assert prepared(source, output=f"out{n}") == {"val": {"a.jpg": ["A mug."]}}
    assert list(prepared(root / "validation", "--split", "test", output="named")) == ["test"]


def test_a_text_file_beside_each_photo(prepared, tmp_path):
    root = tmp_path / "test_run"
    draw(root, "a.1.jpg", "more/b.png", "none.jpg", "boxes.jpg", "#recycle/c.jpg")
    texts = {"a.1.txt": "A kite.\r\n\r\nA red kite.", "more/b.png.TXT": "\ufeffA mug.", "a.1.json": "{}"}
    for name, text in (texts | {"boxes.txt": "0 0.5 0.5 0.1 0.1", "#recycle/c.txt": "Gone."}).items():
        saved(root, name, text)
    assert prepared(root) == {"train": {"a.1.jpg": ["A kite.", "A red kite."], "more/b.png": ["A mug."]}}


@pytest.mark.parametrize(("named", "kept_in"), [("train/", "train_images/"), ("train/", ""), ("", "Images/")])
def test_photos_are_found_where_the_public_archives_put_them(prepared, tmp_path, named, kept_in):
    draw(tmp_path, f"{kept_in}a.jpg")
    source = saved(tmp_path, "a.json", [{"image_path": f"{named}a.jpg", "image_id": "a", "caption": "A kite."}])
    assert prepared(source) == {"train": {"a": ["A kite."]}}


def task(address, *annotations):
    guess = [{"result": [{"type": "textarea", "from_name": "caption", "value": {"text": ["A guess."]}}]}]
    return {"id": 1, "data": {"note": "x", "picture": address}, "annotations": annotations, "predictions": guess}


def annotation(*texts, was_cancelled=False):
    boxes = [("textarea", "caption", {"text": texts}), ("textarea", "remarks", {"text": ["Blurred."]})]
    boxes += [("choices", "quality", {"choices": ["Good"]}), ("textarea", "caption", {"x": 1, "text": ["A tail."]})]
    results = [{"type": kind, "from_name": name, "value": value} for kind, name, value in boxes]
    return {"result": results, "was_cancelled": was_cancelled}


KITE, MUG = "/data/upload/7/0a1b2c3d-my_kite.jpg", "/data/local-files/?d=set%202/mug.jpg"
LABEL_STUDIO = {
    "full.json": [
        task(KITE, annotation("A kite."), annotation("Skipped.", was_cancelled=True), annotation("A red kite.")),
        task(MUG, annotation("A mug.")),
        task("/data/upload/7/ffffffff-undone.jpg"),
    ],
    "min.json": [
        {"picture": KITE, "id": 1, "caption": {"text": ["A kite.", "A red kite."]}, "annotation_id": 1},
        {"picture": "https://example.org/set%202/mug.jpg?signed=1", "id": 2, "caption": "A mug.", "annotation_id": 2},
    ],
    "table.csv": f'caption,captioning,id\n"{{""text"": [""A kite."", ""A red kite.""]}}",{KITE},1\nA mug.,{MUG},2\n',
}


@pytest.mark.parametrize("name", LABEL_STUDIO)
@pytest.mark.parametrize("kite", ["my kite.jpg", "0a1b2c3d-my_kite.jpg"])
def test_label_studios_exports(prepared, tmp_path, name, kite):
    draw(tmp_path / "photos", kite, "mug.jpg")
    found = prepared(saved(tmp_path, name, LABEL_STUDIO[name]), "--images", tmp_path / "photos")
    assert found == {"train": {"my_kite.jpg": ["A kite.", "A red kite."], "set 2/mug.jpg": ["A mug."]}}


def test_two_uploads_of_one_name_stay_two_photos(tmp_path):
    tasks = [task(f"/data/upload/1/{digit * 8}-a.jpg", annotation("A kite.")) for digit in "12"]
    assert [photo.file for photo in read_photos(saved(tmp_path, "a.json", tasks))] == [
        "11111111-a.jpg",
        "22222222-a.jpg",
    ]


def test_captions_without_spaces_are_pointed_out(prepared, cli, tiny_checkpoints, tmp_path):
    draw(tmp_path, "a.jpg")
    source = saved(tmp_path, "a.csv", "image,caption\na.jpg,桌子上有一个杯子。")
    assert "no spaces" in cli("prepare", source, "--output", tmp_path / "o", "--extractor", tiny_checkpoints[0])[2]
    assert spacing_notice(["凧が空を飛んでいる"]) and spacing_notice(["ว่าวลอยอยู่บนท้องฟ้า ตอนเย็น"])
    assert not spacing_notice(["桌子 上 有 一个 杯子", "하늘에 연이 날고 있다", "a sign that says 東京都庁舎", "kite"])


def test_a_damaged_shard_and_a_turned_photo_are_extracted_again(prepared, tmp_path):
    draw(tmp_path, "a.jpg")
    prepared(source := saved(tmp_path, "a.csv", "image,caption\na.jpg,A kite."))
    whole = (shard := next(tmp_path.glob("out/train/*.parquet"))).read_bytes()
    shard.write_bytes(whole[:600] + b"damage!!" + whole[608:])
    assert prepared(source) == {"train": {"a.jpg": ["A kite."]}}
    assert shard.read_bytes() == whole
    saved(tmp_path, "a.xmp", '<RDF xmlns:t="http://ns.adobe.com/tiff/1.0/"><Description t:Orientation="6"/></RDF>')
    assert "other photos or settings" in prepared(source)


def test_shards_of_another_precision_are_not_reused(prepared, tmp_path, monkeypatch):
    def manifest():
        return Split.open(Location.parse(tmp_path / "out"), "train").manifest

    draw(tmp_path, "a.jpg")
    source = saved(tmp_path, "a.csv", "image,caption\na.jpg,A kite.")
    with monkeypatch.context() as patch:
        patch.setattr("nocrek.data.plan.shard_precision", lambda spec: "")  # As before it was recorded.
        prepared(source)
    unrecorded = manifest()
    assert "train" in prepared(source)
    assert manifest() == unrecorded

    monkeypatch.setenv("NOCREK_ENCODER", "int8")
    prepared(source, "--overwrite")
    quantised = manifest()
    monkeypatch.setenv("NOCREK_ENCODER", "fp32")
    assert "other settings: in int8, not fp32" in prepared(source)
    prepared(source, "--overwrite")
    assert [written.precision for written in (unrecorded, quantised, manifest())] == ["", "int8", "fp32"]
    assert len({*unrecorded.shards, *quantised.shards, *manifest().shards}) == 3


def test_boxes_follow_the_file_name_where_ids_disagree(tmp_path):
    boxes = {
        "images": [image | {"width": 10, "height": 10} for image in IMAGES],
        "categories": [{"id": 0, "name": "kite"}, {"id": 1, "name": "mug"}],
        "annotations": [{"image_id": n, "category_id": n, "bbox": [0, 0, 5, 5 + n]} for n in (0, 1)],
    }
    source, photos = (
        saved(tmp_path, "b.json", boxes),
        [AnnotatedPhoto("1", "a/kite.jpg"), AnnotatedPhoto("2", "mug.png"), AnnotatedPhoto("0", "x.jpg")],
    )
    assert attach_boxes(photos, source) == {"1", "2"}
    expected = [(["kite"], [[0, 0, 0.5, 0.5]]), (["mug"], [[0, 0, 0.5, 0.6]]), ([], [])]
    assert [(photo.tags, photo.boxes) for photo in photos] == expected
    with pytest.raises(NocrekError, match=r"none of its images \(kite.jpg, ...\) is a captioned photo \(x.jpg"):
        attach_boxes(photos[2:], source)
    boxes["images"][0]["width"] = float("nan")
    with pytest.raises(NocrekError, match="the size or a box of image 0 is not a number"):
        attach_boxes(photos, saved(tmp_path, "b.json", boxes))


def test_a_null_id_and_spaces_around_a_delimiter_cost_no_photo(tmp_path):
    image = {"cocoid": None, "imgid": 0, "filename": "a.jpg", "split": "val", "sentences": [{"raw": "A kite."}]}
    assert [photo.id for photo in read_photos(saved(tmp_path, "a.json", {"images": [image]}))] == ["0"]
    assert read_photos(saved(tmp_path, "a.txt", "a.jpg#0 \t A kite.\n")) == [
        AnnotatedPhoto("a.jpg", "a.jpg", ["A kite."])
    ]


def test_photos_of_one_name_in_two_folders_are_kept_apart():
    ours = {"1": "train/1.jpg", "2": "val/1.jpg"}
    assert pair_photos(ours, {"1": "data/val/1.jpg", "2": "data/train/1.jpg"}) == {"1": "2", "2": "1"}
    assert pair_photos(ours, {"7": "1.jpg"}) == pair_photos(ours, {"7": "test/1.jpg"}) == {}
    assert pair_photos(ours, {"2": "1.jpg"}) == pair_photos(ours, {"2": ""}) == {"2": "2"}


@pytest.mark.parametrize(
    "content",
    [
        [{"image_id": 1, "caption": "A mug."}],
        [{"image_id": 5012, "caption": "A mug."}],
        {"5012.jpg": ["A mug."]},
        '{"image": "photos/5012.jpg", "caption": "A mug.", "words": []}\n',
        "photos/5012.jpg\tA mug.\n",
        "Image ID;Caption\n1.0;A mug.\n",
    ],
)
def test_results_name_photos_by_id_or_by_file(tmp_path, content):
    source = saved(tmp_path, "results", content)
    assert read_results(source, [AnnotatedPhoto("0", "4011.jpg"), AnnotatedPhoto("1", "5012.jpg")], source) == {
        "1": "A mug."
    }


def test_evaluate_explains_one_photos_cider_and_skips_photos_without_references(cli, tmp_path):
    notes = [{"image_id": n, "caption": "A kite in the sky.", "is_rejected": n == 1} for n in (0, 1)]
    references = saved(tmp_path, "references.json", {"images": IMAGES, "annotations": notes})
    command = ["evaluate", "--references", references, "--results", saved(tmp_path, "results.json", notes)]
    _, said, messages = cli(*command)
    assert "CIDEr needs several photos" in said
    assert "left out 1 photo(s)" in messages
    scores = json.loads(cli(*command, "--json")[1])
    assert (scores["CIDEr"], scores["photos"], scores["reference_photos"]) == (0, 1, 1)
    assert "one alone scores 0" in scores["note"]
