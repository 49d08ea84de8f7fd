"""BERT's keys through the key map, on made-up vectors whose photos are a linear function of them."""

import numpy as np
import pytest
import torch

from nocrek.common.storage import Location
from nocrek.models.bundle import Model
from nocrek.models.key_map import fit_key_map
from nocrek.training.job import make_job
from nocrek.training.recipe import load_recipe
from nocrek.vocabulary.building import build_segment

CPU = torch.device("cpu")


def test_the_map_finds_entries_that_it_was_not_fitted_to():
    generator = torch.Generator().manual_seed(0)
    keys = torch.nn.functional.normalize(torch.randn(80, 12, generator=generator), dim=-1)
    looks = keys @ torch.randn(12, 20, generator=generator) + 5
    shown = np.arange(600) % 60
    photos = looks[shown] + 0.1 * torch.randn(600, 20, generator=generator)
    key_map, spread = fit_key_map(photos, [[int(row)] for row in shown], keys[:60])
    scores = (looks[60:] - photos.mean(0)) @ key_map @ keys.T
    assert (scores.argmax(1) == torch.arange(60, 80)).float().mean() >= 0.8  # Chance is 1 in 80.
    on_training_photos = (photos - photos.mean(0)) @ key_map @ keys.T
    torch.testing.assert_close((keys @ spread * keys).sum(-1), on_training_photos.var(0), rtol=1e-3, atol=1e-3)


def test_two_photos_are_enough_for_a_trial_run():
    photos, keys = torch.eye(2, 5), torch.eye(2, 3)
    key_map, _ = fit_key_map(photos, [[1], [0]], keys)
    assert ((photos - photos.mean(0)) @ key_map @ keys.T).argmax(1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("photos", "named"), [(torch.eye(1, 5), [[0]]), (torch.eye(2, 5), [[0], [0]]), (torch.ones(2, 5), [[0], [1]])]
)
def test_photos_that_tell_no_entry_apart_give_a_map_that_prefers_none(photos, named):
    key_map, spread = fit_key_map(photos, named, torch.eye(2, 3))
    assert (key_map.tolist(), spread.tolist()) == ([[0] * 3] * 5, [[0] * 3] * 3)


@torch.no_grad()
def test_a_mapped_model_scores_as_it_did_before_it_was_saved(tiny_settings, tiny_checkpoints, tmp_path):
    changes = [*tiny_settings, f"model.keys={tiny_checkpoints[1]}", f"output={tmp_path}"]
    job = make_job(load_recipe("paper-small", changes), print)
    batch = list(job.train.examples())
    assert job.objective(CPU)(batch[:4], (0, 0))["loss"].isfinite()
    assert "star" not in [entry.name for entry in job.training_knowledge.entries]
    job.model.save(Location.parse(tmp_path))
    before, after = (build_segment(job.knowledge, model, CPU).keys for model in (job.model, Model.load(tmp_path)))
    assert before.usable.all()
    torch.testing.assert_close(after.text, before.text, rtol=0.05, atol=0.05)
