"""The pretrained writer: its sentences with a scripted model, and one real one with SmolVLM."""

from dataclasses import replace
from pathlib import Path

import pytest
import skimage
import torch
from PIL import Image
from test_planning import LARGE, LUNA, MAX, MEDIUM, SMALL, TOM, pipeline, seen, vector, words  # noqa: F401

from nocrek import Captioner, NocrekError
from nocrek.captioning import pretrained
from nocrek.captioning.options import CaptionOptions
from nocrek.language.sentences import whole_part
from nocrek.models.pretrained import Continuation, Prompt
from nocrek.vision.photo import Photo

PHOTOS, SMOLVLM = Path(skimage.__file__).with_name("data"), "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture
def write(pipeline, monkeypatch):  # noqa: F811
    class Scripted:
        def continuations(self, prompts, *_):
            self.opening = prompts and prompts[0].opening
            return [[Continuation(self.text, self.text[-1] != "~", -1.0)] for _ in prompts]

        def most_fluent(self, sentences):
            return 0

    def run(text, *sightings, load=lambda: Image.new("RGB", (8, 8)), **options):
        writer.text = text
        monkeypatch.setattr(pipeline.recogniser, "sightings", lambda *_: list(sightings))
        photo = Photo(pipeline.model.calibration.photo_mean.expand(14, -1), load=load)
        [result] = pipeline.run([photo], pipeline.constraints(CaptionOptions(**options), pipeline.vocabulary()))
        return result, getattr(writer, "opening", None)

    writer = Scripted()
    monkeypatch.setattr(pretrained, "open_writer", lambda *_: writer)
    monkeypatch.setattr(pipeline, "model", replace(pipeline.model, writer="scripted"))
    monkeypatch.setattr(pipeline, "family", pretrained.PretrainedFamily())
    return run


def test_names_take_the_place_of_their_kinds_and_the_writer_never_sees_them(write):
    things = seen(LARGE, (LUNA, 0.9)), seen(MEDIUM, (TOM, 0.9)), seen(SMALL, (MAX, 0.9))
    result, opening = write(" are lying on a rug", *things)
    assert (opening, result.caption) == ("two dogs and a cat", "Luna, Tom and Max are lying on a rug")
    assert [(result.caption[it.start : it.end], it.box) for it in result.mentions] == [
        ("Luna", LARGE),
        ("Tom", MEDIUM),
        ("Max", SMALL),
    ]


def test_an_unsure_thing_is_said_by_its_kind(write):
    result, _ = write(" is asleep", seen(LARGE, (LUNA, 0.45), (MAX, 0.4)))
    assert (result.caption, result.mentions) == ("a dog is asleep", ())


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (" hand holds a carton of sommeliflka in a store", {}, "a hand holds a carton"),
        (" mug on a desk with a sticker that says hello", {}, "a mug on a desk with a sticker"),
        (" hand holds a Tropicana apple juice", {}, "a hand holds an apple juice"),
        (" mug on a desk in New York at night", {}, "a mug on a desk"),
        (' box with a label "fresh" on it', {}, "a box"),
        (" melon with a sign that shows the price", {}, "a melon with a sign"),
        (" dog on a rug, next to a large~", {}, "a dog on a rug"),
        (" dog on a rug with two cats", {"forbid": ("cat",)}, "a dog on a rug"),
        (" dog on a rug", {"require": ("on a sunny day", "ZX-9")}, "a dog on a rug on a sunny day with ZX-9"),
    ],
)
def test_a_sentence_is_whole_quotes_nothing_and_keeps_to_the_options(write, text, options, expected):
    assert write(text, **options)[0].caption == expected


def test_a_cut_never_leaves_a_word_without_its_sequel():
    assert whole_part("a hand holds a plum in front of xyz", lambda said: "xyz" in said) == "a hand holds a plum"
    assert whole_part("a pile of apples with one of xyz", lambda said: "xyz" in said) == "a pile of apples"
    assert whole_part("a dog on a table covered with xyz", lambda said: "xyz" in said) == "a dog"
    assert whole_part("a dog on a bed with xyz", lambda said: "xyz" in said) == "a dog on a bed"


def test_features_alone_are_refused(write):
    assert "pixels" in str(write(" dog", load=None)[0])


def test_a_checkpoint_that_cannot_write_is_refused_at_once(tiny_checkpoints):
    with pytest.raises(NocrekError, match=r"image-text-to-text|can't load"):
        Captioner(writer=tiny_checkpoints[1])


@pytest.mark.slow
def test_a_real_writer_says_the_subject_and_a_required_name():
    captioner = Captioner(writer=SMOLVLM)
    result = captioner.caption(PHOTOS / "chelsea.png", require=["ZX-9"])
    assert {"cat", "ZX-9"} <= set(result.caption.split())
    assert result.caption.replace("ZX-9", "").islower()
    pretrained.open_writer.cache_clear()


@pytest.mark.slow
def test_the_int8_writer_reads_a_batch_as_plain_transformers_reads_each_photo(monkeypatch):
    def written(precision, batches, count=1):
        monkeypatch.setenv("NOCREK_ENCODER", precision)
        writer = pretrained.PretrainedWriter(SMOLVLM, torch.device("cpu"))
        return [ways for batch in batches for ways in writer.continuations(batch, [("orange",)], count)]

    cat, cup = (Image.open(PHOTOS / name) for name in ("chelsea.png", "coffee.png"))
    prompts = [Prompt(cat, "a"), Prompt(cup, "a cup of coffee and a spoon", is_subject=True)]
    fast, exact = written("int8", [prompts]), written("fp32", [prompts[:1], prompts[1:]])
    for [ours], [theirs] in zip(fast, exact, strict=True):
        assert ours.finished
        assert ours.text.split()[:2] == theirs.text.split()[:2]
        assert ours.score == pytest.approx(theirs.score, abs=0.2)
    [ways] = written("int8", [prompts[:1]], count=2)
    assert len({way.text for way in ways}) == 2
    assert all("cat" in way.text and "orange" not in way.text for way in ways)
