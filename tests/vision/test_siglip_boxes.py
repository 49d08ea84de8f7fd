"""SigLIP on a proposer's boxes. The proposer here finds each photo's quarters, many times over."""

import pytest
import torch
from PIL import Image

from nocrek import Captioner, KnowledgeStore, NocrekError, prepare
from nocrek.data import extraction
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.vision.extractors import open_extractor, spec_of
from nocrek.vision.networks import Networks, Objects
from nocrek.vision.regions import appearance, corners_of
from nocrek.vision.siglip_boxes import box_masks

CPU = torch.device("cpu")
QUARTERS = torch.tensor([[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]])


@pytest.fixture(autouse=True)
def proposer(monkeypatch):
    scores = -torch.arange(20.0)[:, None] / 10
    objects = Objects(QUARTERS.repeat_interleave(5, 0), torch.zeros(20, 1), scores, torch.ones(20, 1))
    monkeypatch.setattr(Networks, "objects", lambda self, image: objects)
    monkeypatch.setattr(Networks, "_query", lambda self, noun: torch.ones(1))


def test_a_box_gets_the_features_of_the_cell_in_its_place(tiny_checkpoints, shapes):
    extractor = open_extractor(spec := spec_of(str(tiny_checkpoints[0]), 0, propose_boxes=True), CPU)
    image = extractor.reduce(Image.open(shapes / "000.png").convert("RGB"))
    (boxes,), (cells,) = extractor.scenes([image]).regions, extractor.on_grid.scenes([image]).regions
    assert corners_of(boxes, spec)[:5].tolist() == [[0, 0, 1, 1], *QUARTERS.tolist()]  # Copies come last.
    torch.testing.assert_close(appearance(boxes, spec)[:5], cells[:5], atol=2e-3, rtol=0)
    assert box_masks(torch.tensor([[1.0, 1, 1, 1], [0, 0, 0, 0]]), 2).int().tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]


def test_a_model_trains_on_boxes_then_captions_photos_and_learns_names(
    tiny_checkpoints, tiny_settings, shapes, tmp_path, monkeypatch
):
    def extract(jobs, images, spec, already_done):
        list(map(extraction.ShardWriter(images, spec, torch.get_num_threads(), "fp32"), jobs))

    monkeypatch.setattr(extraction, "extract", extract)
    data = prepare(shapes, tmp_path / "shards", split="train", extractor=tiny_checkpoints[0], propose_boxes=True).output
    settings = [*tiny_settings, f"data={data}", f"output={tmp_path / 'run'}", "val_split=null", "decoding.max_words=6"]
    job = make_job(load_recipe("tiny", [*settings, "model.grounding=true"]), print)
    job.objective(CPU)(next(job.train.shards())[:2], (0, 0))["loss"].backward()
    assert job.model.network.region_places.grad.any()
    job.model.save(job.output)

    store = KnowledgeStore.create(tmp_path / "words", empty=True)
    store.add("blob", definition="a round thing", photos=[shapes / "000.png", shapes / "001.png"])
    assert "blob" in Captioner(tmp_path / "run", store).caption(shapes / "000.png", require=["blob"]).caption
    with pytest.raises(NocrekError, match=r"siglip-boxes.* is needed"):
        make_job(load_recipe("finetune", [*tiny_settings, f"output={tmp_path / 'more'}", f"start={job.output}"]), print)
