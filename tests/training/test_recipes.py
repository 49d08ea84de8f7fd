"""Recipes on any number of workers, with a model to start from, and from the first release."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import yaml

from nocrek import NocrekError
from nocrek.cluster.layout import lay_out
from nocrek.cluster.node_types import limit_of
from nocrek.common.lock import run_lock
from nocrek.common.storage import Location
from nocrek.training.input.batches import with_whole_batches
from nocrek.training.recipe import load_recipe
from nocrek.training.run.checkpoints import Checkpoints, Progress
from nocrek.training.run.folder import open_output, write_recipe
from nocrek.training.sweeps.definition import Range, read_sweep

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("workers", [1, 4, 8, 64])
def test_every_shipped_recipe_and_sweep_fits_the_shipped_cluster(workers, tmp_path):
    nodes = limit_of(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text()), []).nodes
    changes = [f"workers={workers}"]
    recipes = [with_whole_batches(load_recipe(file.stem, changes)) for file in ROOT.glob("nocrek/recipes/*.yaml")]
    sweeps = [read_sweep(Location.parse(file), changes, None) for file in ROOT.glob("tuning/*.yaml")]
    assert recipes and sweeps
    for recipe in recipes + [sweep.recipe_of({}, Location.parse(tmp_path)) for sweep in sweeps]:
        assert lay_out(nodes, recipe.workers, recipe.device).gpu
        for stage in [recipe, recipe.for_stage_two()][: 1 + bool(recipe.scst.epochs)]:
            assert stage.micro_batch * workers * stage.optim.accumulation == stage.optim.batch_size


def test_a_batch_is_rounded_up_with_a_notice():
    said = []
    recipe = with_whole_batches(load_recipe("paper", ["workers=4"]), said.append)
    assert (recipe.optim.batch_size, recipe.scst.batch_size) == (128, 8)
    assert said == ["scst.batch_size is rounded up from 6 to 8, a multiple of workers × scst.accumulation"]


def test_a_resumed_stage_keeps_its_rounded_batch(tmp_path):
    def on(workers, resume=True):
        recipe = load_recipe("paper", ["data=shards", f"output={tmp_path}", f"workers={workers}"])
        return with_whole_batches(open_output(recipe, resume, print))

    output = Location.parse(tmp_path)
    with run_lock(output):  # The lock file that this leaves doesn't make the folder a used one.
        pass
    write_recipe(on(4, resume=False), output)
    assert (on(1).scst.batch_size, on(16).scst.batch_size) == (8, 16)
    Checkpoints(output).save(Progress("", 1), {})
    assert on(2).scst.batch_size == 8
    with pytest.raises(NocrekError, match="began with batches of 8"):
        on(16)


def test_stage_two_keeps_a_models_tuned_settings_unless_the_user_gives_others(job, tmp_path):
    stored = job.model.settings
    decoding = replace(stored.decoding, beam=2, force_threshold=0.7, entry_bonus=0.3, length_penalty=0.9)
    tuned = replace(stored, decoding=decoding, retrieval=replace(stored.retrieval, top_k=3))
    replace(job.model, settings=tuned).save(Location.parse(tmp_path / "tuned"))
    (tmp_path / "mine.yaml").write_text("base: paper\ndecoding: {length_penalty: 0.1}\n")
    # `paper` has its own threshold and bonus, and 5 is the default beam.
    recipe = load_recipe(str(tmp_path / "mine.yaml"), [f"start={tmp_path / 'tuned'}", "decoding.beam=5"])
    exported = replace(job, recipe=recipe).stage_two(job.model).model.settings
    assert (exported.decoding, exported.retrieval.top_k) == (replace(decoding, beam=5, length_penalty=0.1), 3)
    sweep = read_sweep(Location.parse(ROOT / "tuning/alpha.yaml"), [f"start={tmp_path / 'tuned'}"], None)
    assert sweep.recipe_of({"scst.alpha": 0.2}, job.output).decoding == decoding


@pytest.mark.parametrize("text", ["3.10", "007", "no", "1e3", "${HOME}", "a${", "???", "run #1", "a: b", "a=b"])
def test_a_value_for_a_text_key_stays_as_it_was_typed(text):
    assert load_recipe("tiny", [f"output={text}"]).output == text


def test_a_released_run_is_resumed(tmp_path, capsys):
    shutil.copy(ROOT / "tests/released/recipe-1.yaml", tmp_path / "recipe.yaml")  # As a run of `paper` wrote it.
    recipe = load_recipe(str(tmp_path / "recipe.yaml"), ["data=shards", f"output={tmp_path}"])
    assert (open_output(recipe, True, print).scst.lr, "photo_" in capsys.readouterr().err) == (8e-7, False)
    assert load_recipe("open", ["retrieval.photo_offset=-3"]) == load_recipe("open")
    assert "retrieval.photo_offset has no effect any more" in capsys.readouterr().err


def test_every_key_of_the_first_releases_sweep_files_is_read(tmp_path):
    sizes = {"trials": 3, "concurrent": 2, "grace_epochs": 4, "reduction": 5, "f1_weight": 0.5}
    space = {"seed": [1, 2], "optim.lr": {"low": 0.1, "high": 0.2, "log": True}}
    document = {"recipe": "tiny", "settings": {"optim.epochs": 9}, "space": space, **sizes}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(document))
    sweep = read_sweep(Location.parse(tmp_path / "sweep.yaml"), [], None)
    assert (asdict(sweep.file), sweep.recipe.optim.epochs) == (document, 9)
    assert sweep.space == {"seed": [1, 2], "optim.lr": Range(0.1, 0.2, log=True)}
