"""The check of each word against the photo: how it is fitted, stored and used."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from nocrek import NocrekError
from nocrek.captioning.options import CaptionOptions
from nocrek.captioning.pipeline import Pipeline
from nocrek.common.storage import Location
from nocrek.data.captions.annotations import AnnotatedPhoto
from nocrek.data.shards import Manifest, Split, write_shard
from nocrek.decoding.beam import DecodingConfig
from nocrek.decoding.lexicon import END, SPECIAL_WORDS, Lexicon
from nocrek.decoding.places import without_doubted_place
from nocrek.decoding.support import support_costs, with_sentence_costs
from nocrek.models.bundle import Model
from nocrek.models.grounding import Grounding
from nocrek.training.grounding import adapted, fit_grounding
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.vision.photo import Photo
from nocrek.vision.regions import Scenes
from nocrek.vision.spec import ExtractorSpec

SPEC = ExtractorSpec(grids=(1,))
COLOURS, ANIMALS = ("red", "blue", "green"), ("ox", "yak", "elk", "emu")
LEXICON = Lexicon((*SPECIAL_WORDS, "a", *COLOURS, *ANIMALS), {"a": 99, "red": 9})


def scenes(count, seed):
    """Features that show a colour and an animal, and the captions that say them."""
    rng = torch.Generator().manual_seed(seed)
    colours, animals = (torch.randint(len(choices), (count,), generator=rng) for choices in (COLOURS, ANIMALS))
    features = torch.eye(16)[colours] + torch.eye(16)[3 + animals] + 0.15 * torch.randn(count, 16, generator=rng)
    captions = [f"a {COLOURS[colour]} {ANIMALS[animal]}" for colour, animal in zip(colours, animals, strict=True)]
    return normalize(features)[:, None].half(), captions


def split_of(folder, regions, captions):
    root, photos = Location.parse(folder), [AnnotatedPhoto(str(n), "", [text]) for n, text in enumerate(captions)]
    write_shard(root / "train/part.parquet", photos, Scenes(regions, [[]] * len(photos)))
    Manifest(SPEC, {"part.parquet": len(photos)}, {}).write(root / "train")
    return Split.open(root, "train")


@pytest.mark.parametrize("with_texts", [False, True])
def test_words_are_supported_on_new_photos_where_people_would_say_them(tmp_path, with_texts):
    texts = split_of(tmp_path / "texts", *scenes(300, 1)) if with_texts else None
    grounding = fit_grounding(split_of(tmp_path / "photos", *scenes(200, 0)), texts, LEXICON, [], 0)
    regions, captions = scenes(100, 2)
    said = torch.tensor([[word in text.split() for word in LEXICON.words] for text in captions])
    assert ((grounding.support(regions.float(), SPEC).exp() > 0.5) == said).float().mean() > 0.98


def test_fine_tuning_supports_a_new_word_only_on_photos_like_those_that_it_was_said_of(tmp_path):
    old = fit_grounding(split_of(tmp_path / "old", *scenes(200, 0)), None, LEXICON, [], 0)
    lexicon, (regions, captions) = replace(LEXICON, words=(*LEXICON.words, "shaggy", "odd")), scenes(200, 1)
    captions = [text.replace("yak", "shaggy yak") + " odd" * (n == 0) for n, text in enumerate(captions)]
    new = adapted(old, split_of(tmp_path / "new", regions, captions), lexicon, [], 0)
    regions, captions = scenes(100, 2)
    support, yaks = new.support(regions.float(), SPEC).exp(), torch.tensor(["yak" in text for text in captions])
    for word in ("shaggy", "yak"):
        assert ((support[:, lexicon.ids[word]] > 0.5) == yaks).float().mean() > 0.95
    assert support[:, lexicon.ids["odd"]].max() < 0.05


def test_only_things_and_colours_cost_the_whole_caption_and_any_supported_word_gains():
    config = DecodingConfig(
        least_support=0.25, least_detail_support=0.5, doubt_penalty=2, detail_penalty=3, support_bonus=5
    )
    words = torch.tensor([LEXICON.ids[word] for word in ("<end>", "<unknown>", "a", "red", "ox", "yak")]).expand(3, -1)
    support = torch.tensor([[0.25], [0.125], [1]]).log().expand_as(words)
    things = torch.tensor([float(word == "yak") for word in LEXICON.words])
    (doubts, costs), halving = support_costs(support, words, things, LEXICON, config), math.log(2)
    assert not doubts[:, :3].any() and not costs[:, :3].any()
    torch.testing.assert_close(doubts[:, 3:] / halving, torch.tensor([[0.0, 0, 0], [2, 2, 2], [0, 0, 0]]))
    torch.testing.assert_close(costs[:2, 3:] / halving, torch.tensor([[3.0, 0, 3], [6, 0, 6]]))
    assert costs[2, 3:].tolist() == pytest.approx([-5] * 3)


def test_an_unsupported_word_is_left_out_unless_it_is_required(job):
    regions, model = next(job.val.shards())[0].regions[None], job.model

    def words(model, *required):
        pipeline = Pipeline(model, job.knowledge, torch.device("cpu"))
        constraints = pipeline.constraints(CaptionOptions(require=required, force=False), pipeline.vocabulary())
        return pipeline.run([Photo(regions[0])], constraints)[0].caption.split()

    model.network.eval().word_bias.data[model.lexicon.ids["red"]] += 10
    model = replace(model, lexicon=replace(model.lexicon, familiar={**model.lexicon.familiar, "a": 10**6}))
    count, width = len(model.lexicon.words), regions.shape[-1]
    bias = torch.full((count,), 9.0).index_fill(0, torch.tensor(model.lexicon.ids["red"]), -99)
    checked = replace(model, grounding=Grounding(torch.zeros(count, width), bias, torch.zeros(width), 0 * bias))
    assert ["red" in said for said in (words(model), words(checked), words(checked, "red"))] == [True, False, True]


@pytest.mark.parametrize(
    ("said", "word", "before", "after"),
    [
        ("a", "ox", -5, -2),
        ("a", "ox", -1, 0),  # A bonus lifts no score above 0.
        ("a ox", "ox", -5, -7),  # It is earned once, and a repeat costs.
        ("a yak", "a", -1, -1),
        ("a", "red", -1, -1),
        ("a yak a", "red", -1, -4),
        ("a ENTRY a", "red", -1, -4),
        ("a yak", "<end>", -9, -9),
        ("a ENTRY", "<end>", -9, -9),
        ("a ox", "<end>", -1, -1),
        ("a ox", "<end>", math.log(0.1) - 1, math.log(0.1) - 7),
        ("a red", "<end>", -1, -7),  # Also where a colour is a thing too, as "orange" is.
    ],
)
def test_repeats_late_colours_and_abrupt_endings_cost(said, word, before, after):
    size, things = len(LEXICON.words), torch.tensor([float(word in ("yak", "red")) for word in LEXICON.words])
    costs = torch.zeros(1, size + 2).index_fill(1, torch.tensor(LEXICON.ids["ox"]), -3)
    log_probs = torch.full((1, 1, size + 2), float(before))
    step = with_sentence_costs(lambda *_: log_probs, costs, things, LEXICON, DecodingConfig(repeat_penalty=2))
    history = torch.tensor([[[END, *(LEXICON.ids.get(word, size) for word in said.split())]]])
    assert float(step(history, None)[0, 0, LEXICON.ids[word]]) == pytest.approx(after)


@pytest.mark.parametrize(
    ("caption", "cut"),
    [
        ("a bus parked on the side of the road", "on the side of the road"),
        ("a bus next to a yak in a field", "in a field"),
        ("a yak standing next to the road", "next to the road"),
        ("a yak standing in a green field", ""),
        ("a yak standing in front of a bus", ""),
        ("a yak standing on top", ""),
        ("a yak is in a field", ""),
        ("a yak covered in snow", ""),
        ("a yak in a field", ""),
        ("a green yak with a road", ""),
        ("a yak standing in a REQUIRED field", ""),
        ("a yak standing on a ENTRY", ""),
        ("a ENTRY standing on a road", "on a road"),
    ],
)
def test_a_closing_place_is_cut_if_it_is_doubted_and_a_sentence_remains(caption, cut):
    lexicon = Lexicon((*SPECIAL_WORDS, *sorted({*caption.split(), "REQUIRED"} - {"ENTRY"})), {})
    tokens = [lexicon.ids.get(word, len(lexicon.words)) for word in caption.split()]
    doubted = torch.tensor([word in ("road", "field", "snow", "REQUIRED") for word in lexicon.words])
    kept = without_doubted_place(tokens, doubted, {lexicon.ids["REQUIRED"]}, lexicon)
    assert kept == tokens[: len(tokens) - len(cut.split())]


def test_a_grounding_is_stored_with_its_model(tiny_settings, tmp_path):
    job = make_job(load_recipe("tiny", [*tiny_settings, f"output={tmp_path}", "model.grounding=true"]), print)
    job.model.save(job.output)
    torch.testing.assert_close(Model.load(tmp_path).grounding.bias, job.model.grounding.bias, atol=0.01, rtol=0.01)
    marked = dict(zip(job.model.lexicon.words, Model.load(tmp_path).grounding.things.tolist(), strict=True))
    assert (marked["circle"], marked["red"]) == (1, 0)
    replace(job.model, grounding=replace(job.model.grounding, bias=torch.zeros(2))).save(job.output)
    with pytest.raises(NocrekError, match=r"grounding\.bias does not have the shape"):
        Model.load(tmp_path)
