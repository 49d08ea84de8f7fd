"""The quick first pass, and the training of its adapter."""

from pathlib import Path

import pytest
import skimage
import torch
from PIL import Image
from safetensors.numpy import load_file
from torch.nn.functional import cosine_similarity, linear

from nocrek.captioning.pipeline import Pipeline
from nocrek.photos.images import load_image
from nocrek.vision import distillation
from nocrek.vision.merging import ADAPTER, KEPT, adapted
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

pytestmark = pytest.mark.slow

FILES = [Path(skimage.__file__).with_name("data") / name for name in ("chelsea.png", "rocket.jpg", "coffee.png")]


def siglip(precision):
    return Siglip(ExtractorSpec(), torch.device("cpu"), precision)


def test_merged_regions_are_close_to_those_of_all_tokens_whatever_the_batch():
    photos, quick = [*map(load_image, FILES), Image.new("RGB", (9, 9), "white")], siglip("merged")
    merged, whole = quick.scenes(photos).regions, siglip("int8").scenes(photos[:3]).regions
    cosines = cosine_similarity(merged[:3].float(), whole.float(), dim=-1)
    assert cosines[:, 0].min() > 0.97
    assert 0.94 < cosines.mean() < 0.995
    assert merged.isfinite().all()  # Where all tokens are alike, too.
    assert torch.equal(quick.scenes(photos[1:2]).regions[0], merged[1])


@pytest.mark.parametrize(("asked", "first"), [("", "merged"), ("int8", "int8"), ("fp32", "fp32")])
def test_only_the_default_first_pass_merges_tokens(monkeypatch, asked, first):
    monkeypatch.setenv("NOCREK_ENCODER", asked)
    encoder = Pipeline.open(device="cpu").encoder
    assert (encoder.first_extractor.precision, encoder.extractor.precision) == (first, asked or "int8")


def test_a_folded_adapter_gives_what_the_trained_layer_gave():
    torch.manual_seed(0)
    plain, x = torch.nn.Linear(6, 4), torch.randn(5, 6)
    trained = distillation._LowRank(plain, torch.rand(2, 6) + 0.5)  # noqa: SLF001
    for part in (trained.up, trained.shift):
        torch.nn.init.normal_(part)
    adapter = {f"fc.{key}": part.detach().numpy() for key, part in trained.parts().items()}
    folded = adapted(lambda name: getattr(plain, name[3:]).detach().numpy(), adapter)
    weight, bias = (torch.from_numpy(folded(name)) for name in ("fc.weight", "fc.bias"))
    torch.testing.assert_close(linear(x, weight, bias), trained(x))
    assert not torch.allclose(trained(x), plain(x), atol=0.1)


def test_distilling_trains_every_part_that_is_shipped(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    found, shipped = distillation.distil(FILES[:2]), load_file(ADAPTER)
    assert {name: part.shape for name, part in found.items()} == {name: part.shape for name, part in shipped.items()}
    assert {f"probe.{layer}" for layer in KEPT} < found.keys()
    assert all(part.isfinite().all() and part.any() for part in found.values())
