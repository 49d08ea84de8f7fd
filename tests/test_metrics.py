import json

import pytest

from nocrek.metrics import scores
from nocrek.metrics.f1 import COCO_WORDS
from nocrek.metrics.tokenizer import tokenize

RECORDED = {"CIDEr": 59.98, "BLEU-4": 19.08, "ROUGE-L": 39.63}


def evaluate(cli, folder, *options):
    return cli("evaluate", "--references", folder / "references.json", "--results", folder / "results.json", *options)


def test_scores_equal_the_recorded_ones(cli, shared, java):
    found = json.loads(evaluate(cli, shared / "metrics", "--json")[1])
    assert {name: found[name] for name in RECORDED} == pytest.approx(RECORDED, abs=0.01)
    assert found["METEOR"] == pytest.approx(19.5, abs=0.1)
    assert found["photos"] == 1000


def test_without_java_only_meteor_is_missing(cli, shared, monkeypatch):
    monkeypatch.setattr(scores, "java_works", lambda: False)
    found = json.loads(evaluate(cli, shared / "metrics", "--json")[1])
    assert {name: found[name] for name in RECORDED} == pytest.approx(RECORDED, abs=0.1)
    assert "METEOR" not in found
    assert "no METEOR" in found["protocol"]


def test_line_breaks_and_empty_captions_shift_nothing(java):
    captions = [
        "",
        "A dog\r\nruns\u2028off.",
        "It isn't the man's café (yet)",
        "\x85",
        "A 3.5 inch, well-made disk",
        "",
    ]
    expected = ["", "a dog runs off", "it is n't the man 's café -lrb- yet -rrb-", "", "a 3.5 inch well-made disk", ""]
    assert tokenize(captions, java=True) == tokenize(captions, java=False) == expected


def test_f1_follows_the_official_rule():
    references = {"1": ["A Sofa.", "a room"], "2": ["a couch"], "3": ["a bed"], "4": ["two buses"]}
    results = {"1": "two couches", "2": "a bed", "3": "a couch", "4": "a bus"}
    found = scores.score_captions(references, results, COCO_WORDS, use_java=False)
    # Couch has one hit, one miss and one false alarm. "buses" is not in the official list.
    assert found["F1_by_word"] == dict.fromkeys(COCO_WORDS, 0) | {"couch": 50}
    assert (found["F1"], found["novel_photos"]) == (50 / 8, 2)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"image_id": "1", "caption": "a dog"}], "Covered 1 of 2 photos"),
        ([{"image_id": 1, "caption": ""}], "Covered 1 of 2 photos"),
        ([{"image_id": 3, "caption": "a dog"}], "image 3 has no references"),
        ([{"image_id": 1, "caption": "a dog"}] * 2, "more than one caption"),
        ([{"image_id": 1, "caption": None}], "is not text"),
        ([{"id": 1}], "'image_id' is missing"),
        ([], "non-empty list"),
    ],
)
def test_results_are_checked_against_the_references(cli, tmp_path, monkeypatch, results, message):
    monkeypatch.setattr(scores, "java_works", lambda: False)
    notes = [{"image_id": 1, "caption": "a dog"}, {"image_id": 2, "caption": "a cat"}]
    (tmp_path / "references.json").write_text(json.dumps({"annotations": notes}))
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert message in "".join(evaluate(cli, tmp_path)[1:])


def test_features_of_another_extractor_are_refused(cli, shards):
    status, _, messages = cli("evaluate", "--data", shards)
    assert status == 1
    assert f"{shards / 'val'}: these features come from" in messages
