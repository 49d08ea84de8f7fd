"""The fast paths give what the plain ones do. How fast they are is for benchmarks/ to say."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import skimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nocrek import Captioner, KnowledgeStore, NocrekError
from nocrek.models.dropout import dropout
from nocrek.photos.images import load_image
from nocrek.vision import precision
from nocrek.vision.graph import to_int8
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
PHOTOS = Path(skimage.__file__).with_name("data")


def without(modules, *arguments):
    """Runs `python -m` as if these were not installed."""
    blocked = f"import runpy, sys; sys.modules.update(dict.fromkeys({modules})); del sys.argv[0]"
    command = [sys.executable, "-c", f"{blocked}; runpy.run_module(sys.argv[0], run_name='__main__')"]
    done = subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_int8_is_close_to_fp32_whatever_the_batch_and_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    images = [load_image(PHOTOS / name) for name in ("chelsea.png", "rocket.jpg", "coffee.png")]
    siglip = Siglip(ExtractorSpec(), CPU, "int8")
    fast = siglip.scenes(images).regions
    cosines = (fast.float() * siglip.regions(images).float()).sum(-1)
    assert cosines[:, 0].min() > 0.998
    assert cosines.mean() > 0.995
    assert cosines.min() > 0.9  # Now and then a cell is far off, and which one depends on the CPU's rounding.
    assert torch.equal(siglip.examples(images[:1]), fast[:1, 0])
    (folder,) = tmp_path.iterdir()
    for name in ("graph.onnx", "weights"):
        os.truncate(folder / name, 1000)
        assert torch.equal(Siglip(ExtractorSpec(), CPU, "int8").scenes(images[1:2]).regions[0], fast[1])
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: folder / "weights/not a folder")
    assert torch.equal(Siglip(ExtractorSpec(), CPU, "int8").scenes(images[1:2]).regions[0], fast[1])


def test_int8_texts_are_close_to_fp32_whatever_the_batch():
    texts = ["a photo of a gerenuk.", "ZX-104", "a slender antelope with a very long neck, " * 20, "é ?"]
    texts += ["", "dog " * 70]
    repeats = [word * count for word in ("dog ", "cat ") for count in (16, 25, 28, 30, 70)]  # These look like padding.
    siglip = Siglip(ExtractorSpec(), CPU, "int8")
    fast = siglip.texts(texts + repeats)
    cosines = (fast.float() * Siglip(ExtractorSpec(), CPU).texts(texts + repeats).float()).sum(-1)
    assert cosines[: len(texts)].min() > 0.995
    assert cosines.min() > 0.985
    assert torch.equal(siglip.texts(texts[1:2])[0], fast[1])


@given(arrays(np.float32, (6, 3), elements=st.floats(-9, 9, width=32)))
def test_int8_weights_never_overflow_avx2(matrix):
    integers, scale = to_int8(matrix)
    assert np.abs(integers[0::2].astype(int) + integers[1::2]).max() * 255 < 2**15
    assert (np.abs(integers * scale - matrix) <= 0.501 * scale).all()


def test_bf16_is_close_to_fp32(tiny_checkpoints):
    siglip, images = (
        Siglip(ExtractorSpec.named(str(tiny_checkpoints[0])), CPU, "bf16"),
        [load_image(PHOTOS / "rocket.jpg")],
    )
    fast, exact = siglip.scenes(images).regions, siglip.regions(images)
    assert not torch.equal(fast, exact)
    torch.testing.assert_close(fast, exact, atol=0.02, rtol=0)


def test_the_precision_follows_the_hardware_and_the_checkpoint(monkeypatch):
    default, other = ExtractorSpec(), ExtractorSpec(checkpoint="another")
    for flags, expected in (
        ([], ["int8", "fp32"]),
        (["avx512_bf16"], ["int8", "bf16"]),
        (["avx512_bf16", "amx_bf16"], ["int8", "bf16"]),
    ):
        monkeypatch.setattr(torch.cpu, "get_capabilities", dict.fromkeys(flags, True).copy)
        assert [precision.chosen_precision("auto", spec, CPU) for spec in (default, other)] == expected
    with pytest.raises(NocrekError, match="int8 is for google/siglip"):
        precision.chosen_precision("int8", other, CPU)
    monkeypatch.setenv("NOCREK_ENCODER", "fast")
    with pytest.raises(NocrekError, match="NOCREK_ENCODER is 'fast'"):
        Captioner()


def test_the_help_and_a_caption_load_only_what_they_need(monkeypatch):
    assert "doctor" in without(["torch", "numpy", "pyarrow", "ray"], "nocrek", "--help")
    monkeypatch.setenv("NOCREK_ENCODER", "int8")
    assert "cat" in without(["transformers", "ray", "wordfreq"], "nocrek", "caption", PHOTOS / "chelsea.png").split()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_trains_and_captions_as_the_cpu_does(job, tiny_model, shapes):
    batch, cuda = next(job.train.shards()), torch.device("cuda")
    expected = job.objective(CPU)(batch, (0, 0))["loss"].item()
    pinned = [replace(example, regions=example.regions.pin_memory()) for example in batch]
    assert job.objective(cuda).to(cuda)(pinned, (0, 0))["loss"].item() == pytest.approx(expected, rel=1e-3)
    captioner = Captioner(tiny_model, KnowledgeStore(job.recipe.knowledge), device="cuda")
    assert "circle" in captioner.caption(shapes / "000.png", require=["circle"]).caption


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_the_quick_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(40_001, 4), share, training=True)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
