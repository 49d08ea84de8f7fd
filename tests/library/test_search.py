"""`nocrek find` and `Library`."""
# ruff: noqa: F811

import json
import shutil
from pathlib import Path

import pytest
import torch
from libraries import FILES, NAME, READERS, caption, seen, words  # noqa: F401

from nocrek.captioning.pipeline import Pipeline
from nocrek.library.search import Library, _default_text_encoder
from nocrek.photos.images import load_image
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec


@pytest.fixture
def find(caption, cli, seen, words):
    words.add("QX-9", definition="a circle")
    seen.update({NAME: {FILES[1]: 0.75, FILES[3]: 0.875}, "QX-9": {FILES[1]: 0.875, FILES[2]: 0.875}})
    Path("photos/bad.jpg").write_text("no photo")
    caption("photos", "--output", "out.parquet")

    def run(*arguments, table="out.parquet"):
        status, said, messages = cli("find", *arguments, "--in", table, "--json")
        return messages if status else [json.loads(line)["path"] for line in said.splitlines()]

    return run


@pytest.mark.parametrize("suffix", READERS)
def test_names_list_their_photos_the_surest_first(find, caption, suffix):
    caption("photos", "--output", table := f"out.{suffix}")
    assert find("--name", NAME.upper(), table=table) == [FILES[3], FILES[1]]
    assert find("--name", NAME, "--name", "QX-9", table=table) == [FILES[1]]
    assert find("--name", "nobody", table=table) == []


def test_words_and_a_photo_rank_by_the_kept_features(find, tiny_model, words):
    extractor = Pipeline.open(tiny_model, words.uri).encoder.extractor
    photos = extractor.examples(list(map(load_image, FILES))).float()
    scores = photos @ extractor.texts(["a red star"])[0].float()
    ranked = [FILES[place] for place in scores.argsort(descending=True)]
    shutil.copy(FILES[2], "query.png")
    shutil.rmtree("photos")
    assert (find("a red star"), find("a", "red", "star", "--limit", 2)) == (ranked, ranked[:2])
    assert find("a red star", "--name", NAME) == [file for file in ranked if file in (FILES[1], FILES[3])]
    (best, *_) = Library("out.parquet").find(like="query.png")
    assert (best.path, best.score, best.names) == (FILES[2], pytest.approx(1, abs=0.002), ("QX-9",))
    both = sum((values - values.mean()) / values.std() for values in (scores, photos @ photos[2]))
    assert find("a red star", "--like", "query.png") == [FILES[place] for place in torch.argsort(-both)]


def test_the_index_follows_the_library(find, caption):
    Path(FILES[0]).rename("photos/moved.png")
    Path(FILES[4]).unlink()
    caption("photos", "--output", "out.parquet")
    assert sorted(find("a star")) == [*FILES[1:4], "photos/moved.png"]
    assert find("--like", "photos/moved.png")[0] == "photos/moved.png"


def test_mistakes_are_named(find, caption, cli):
    assert "give words, a name or a photo" in find(" ")
    assert "at most 1000 characters" in find("a" * 1001)
    assert "none.csv: no such file" in find("a star", table="none.csv")
    assert "not an image" in find("--like", "photos/bad.jpg")
    Path("out.parquet.nocrek/index").write_text("damaged")
    assert "index is damaged; run the table's `nocrek caption` command again" in find("a star")
    assert "0 captioned" in caption("photos", "--output", "out.parquet")[1]
    assert len(find("a star")) == len(FILES)
    shutil.rmtree("out.parquet.nocrek")
    assert ("index: no such file; run" in find("a star"), find("--name", "QX-9")) == (True, FILES[1:3])
    caption("photos/trip", "--output", "out.parquet")
    assert "4 photo(s) have no kept features" in cli("find", "a star", "--in", "out.parquet")[2]


@pytest.mark.slow
def test_the_quick_text_encoder_agrees_with_the_extractors():
    texts, extractor = (
        ["A birthday cake, for Zoë!", "cake " * 100],
        Siglip(ExtractorSpec(), torch.device("cpu"), "int8"),
    )
    vectors = torch.stack([torch.from_numpy(_default_text_encoder()(text)) for text in texts])
    assert torch.cosine_similarity(vectors, extractor.texts(texts).float()).min() > 0.999
