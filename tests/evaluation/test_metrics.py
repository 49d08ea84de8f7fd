import json

import pytest

from nocrek import NocrekError
from nocrek.data.held_out import COCO_WORDS
from nocrek.evaluation import scores
from nocrek.evaluation.tokenizer import tokenize

RECORDED = {"CIDEr": 59.98, "BLEU-4": 19.08, "ROUGE-L": 39.63}


def evaluate(cli, folder, *options):
    return cli("evaluate", "--references", folder / "references.json", "--results", folder / "results.json", *options)


@pytest.mark.slow
def test_scores_equal_the_recorded_ones(cli, shared, java):
    found = json.loads(evaluate(cli, shared / "metrics", "--json")[1])
    assert {name: found[name] for name in RECORDED} == pytest.approx(RECORDED, abs=0.01)
    assert found["METEOR"] == pytest.approx(19.5, abs=0.1)
    assert found["photos"] == 1000


def test_without_java_only_meteor_is_missing(cli, shared):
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
    found = scores.score_captions(
        {key: scores.Truth(own) for key, own in references.items()}, results, COCO_WORDS, use_java=False
    )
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
        ([{"id": 1}], "no key for the caption"),
        ([], "non-empty list"),
    ],
)
def test_results_are_checked_against_the_references(cli, tmp_path, results, message):
    notes = [{"image_id": 1, "caption": "a dog"}, {"image_id": 2, "caption": "a cat"}]
    (tmp_path / "references.json").write_text(json.dumps({"annotations": notes}))
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert message in "".join(evaluate(cli, tmp_path)[1:])


def test_features_of_another_extractor_are_refused(cli, shards):
    status, _, messages = cli("evaluate", "--data", shards)
    assert status == 1
    assert f"{shards / 'val'}: these features come from" in messages


def test_chair_counts_objects_that_neither_boxes_nor_references_have():
    truths = {"1": scores.Truth(["a kitten"], ["couch"]), "2": scores.Truth(["lunch"], ["hot dog"])}
    results = {"1": "two cats and a man on a sofa", "2": "hot dogs by the train tracks"}
    found = scores.score_captions(truths, results, {}, use_java=False)
    assert (found["CHAIRs"], found["CHAIRi"]) == (50, 25)


@pytest.mark.slow
def test_domains_classes_and_intervals(cli, tmp_path):
    domains = ["in-domain", "near_domain", "out-domain"]
    images = [{"id": n, "file_name": f"{n}.jpg", "domain": domains[n % 3]} for n in range(60)]
    texts = [f"{'zebra' if n % 3 == 2 else 'cat'} number{n} of kind{n}" for n in range(60)]
    notes = [{"image_id": n, "caption": text} for n, text in enumerate(texts)]
    (tmp_path / "refs.json").write_text(json.dumps({"images": images, "annotations": notes}))
    results = [note if note["image_id"] % 3 == 2 else note | {"caption": "nothing"} for note in notes]
    (tmp_path / "said.json").write_text(json.dumps(results))
    files = ["--references", tmp_path / "refs.json", "--results", tmp_path / "said.json"]
    found = json.loads(cli("evaluate", *files, "--bootstrap", 400, "--json")[1])
    assert found["CIDEr_by_domain"] == pytest.approx({"in": 0, "near": 0, "out": 1000})
    assert found["CIDEr_by_word"] == pytest.approx({"zebra": 1000})
    error = 1000 * (2 / 9 / 60) ** 0.5  # Of a share of one third among 60.
    assert found["intervals"]["CIDEr"] == pytest.approx([1000 / 3 - 1.96 * error, 1000 / 3 + 1.96 * error], abs=25)


def test_a_submission_needs_every_photo(cli, shared, tmp_path):
    results = json.loads((shared / "formats/nocaps_submission.json").read_text())
    arguments = ["--references", shared / "protocols/nocaps_val_image_info.json", "--submission", tmp_path / "out.json"]
    for count, status in ((4499, 1), (4500, 0)):
        own = [{"image_id": str(n), "caption": item["caption"]} for n, item in enumerate(results[:count])]
        (tmp_path / "said.json").write_text(json.dumps(own))
        assert cli("evaluate", *arguments, "--results", tmp_path / "said.json")[0] == status
        assert (tmp_path / "out.json").exists() == (not status)
    assert [item["image_id"] for item in json.loads((tmp_path / "out.json").read_text())] == list(range(4500))


def test_spice_runs_only_on_request_and_its_scores_reach_their_photos(monkeypatch):
    class StandIn:
        """pycocoevalcap's scorer returns its photos in the order of their ids."""

        def compute_score(self, wanted, said):
            return None, [{"All": {"f": float(wanted[key] == said[key])}} for key in sorted(wanted)]

    def offline():
        raise OSError("no route")

    truths = {"9": scores.Truth(["a cat"], domain="in"), "10": scores.Truth(["a dog"], domain="out")}
    arguments = truths, {"9": "a cat", "10": "a cow"}, {}, False
    monkeypatch.setattr("pycocoevalcap.spice.spice.Spice", offline)
    monkeypatch.setattr("nocrek.evaluation.java.java_version", lambda: 11)
    assert "SPICE" not in scores.score_captions(*arguments)
    with pytest.raises(NocrekError, match=r"SPICE failed.*no route"):
        scores.score_captions(*arguments, spice=True)
    monkeypatch.setattr("pycocoevalcap.spice.spice.Spice", StandIn)
    assert scores.score_captions(*arguments, spice=True)["SPICE_by_domain"] == {"in": 100, "out": 0}
