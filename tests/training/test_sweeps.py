"""Real sweeps on a local Ray, and their files."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from servers import eventually

from nocrek.cluster.capacity import free_orphaned_groups
from nocrek.common.storage import Location
from nocrek.models.bundle import STARTER, read_settings
from nocrek.training.recipe import load_recipe
from nocrek.training.run.launch import training_session
from nocrek.training.run.logs import read_epochs
from nocrek.training.sweeps.definition import find_sweep, read_sweep
from nocrek.training.sweeps.report import Outcome, Results, as_markdown

TUNING = Path(__file__).parents[2] / "tuning"


def results_in(folder):
    return json.loads((folder / "trials.json").read_text())


def all_cores_are_free():
    import ray

    return ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"]


@pytest.mark.slow
@pytest.mark.usefixtures("private_ray")
def test_an_interrupted_sweep_of_alpha_is_partial_and_resumes(cli, tiny_settings, shards, tmp_path, monkeypatch):
    monkeypatch.chdir(shards.parent)
    file, output = tmp_path / "sweep.yaml", tmp_path / "sweep"
    file.write_text(
        "recipe: tiny\ntrials: 2\n"
        "settings: {optim: {epochs: 1}, scst.epochs: 2, scst.batch_size: 8, decoding.max_words: 5}\n"
        "space:\n  scst.alpha: {low: 0, high: 1}\n  scst: {lr: {low: 1e-4, high: 1e-2, log: true}}\n"
    )
    arguments = ["tune", str(file), *tiny_settings, f"data={shards.name}", f"output={output}"]

    def interrupt():
        eventually(lambda: len(list(output.glob("trials/*/recipe.yaml"))) == 2, 300)  # The second is under way.
        eventually(lambda: not all_cores_are_free())
        os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        # Tune kills the trial at once, as it does when the epoch lasts longer than its 15 seconds of patience.
        patch.setattr(
            "ray.tune.execution.tune_controller.TuneController._cleanup_trials",
            lambda controller: controller._actor_manager.cleanup(),  # noqa: SLF001
        )
        pool.submit(interrupt)
        status, printed, messages = cli(*arguments)
    assert (status, "PARTIAL: 1 of 2" in printed) == (1, True), messages
    eventually(all_cores_are_free, 20)
    first = results_in(output)["best"]
    assert (output / "trials.md").read_text().startswith("PARTIAL")
    shared = (output / "stage1/model/weights.safetensors").stat().st_mtime

    assert "or add --resume" in cli(*arguments)[2]
    assert "was started with trials=2" in cli(*arguments, "--resume", "--trials", 3)[2]
    status, printed, messages = cli(*arguments, "--resume")
    assert (status, "PARTIAL" in printed, first in messages) == (0, False, False), messages
    assert (output / "stage1/model/weights.safetensors").stat().st_mtime == shared
    results = results_in(output)
    best, other = results["trials"]
    assert (best["id"], first in (best["id"], other["id"])) == (results["best"], True)
    assert best["values"] != other["values"]
    last = read_epochs(Location.parse(output / "trials" / best["id"]))[-1]
    assert best["scores"]["merit"] == last["val_CIDEr"] + last["val_F1"]
    recipe = load_recipe(str(output / "best/recipe.yaml"))
    assert (recipe.scst.alpha, recipe.start) == (best["values"]["scst.alpha"], str(output / "stage1/model"))
    weights = [
        (run / "model/weights.safetensors").read_bytes() for run in (output / "best", output / "trials" / best["id"])
    ]
    assert weights[0] == weights[1]
    assert Image.open(output / "trials.png").width > 500


@pytest.mark.slow
@pytest.mark.usefixtures("private_ray")
def test_a_decoding_sweep_trains_nothing(cli, tiny_settings, tiny_model, tmp_path):
    # An untrained model gets no word over the bar, or says that word alone, so all trials would tie.
    lift = "retrieval.rarity_penalty=-20", "decoding.length_penalty=3"
    arguments = ["decoding", *tiny_settings, *lift, f"output={tmp_path}", "--model", tiny_model]
    status, printed, messages = cli("tune", *arguments, "--trials", 5, "decoding.repeat_penalty=1")
    assert (status, "5 finished" in printed, (tmp_path / "trials").exists()) == (0, True, False), messages
    trials = results_in(tmp_path)["trials"]
    merits = [trial["scores"]["merit"] for trial in trials]
    assert merits[0] == max(merits) > min(merits)
    settings, values = read_settings(tmp_path / "best"), trials[0]["values"]
    assert (settings.decoding.beam, settings.retrieval.top_k) == (values["decoding.beam"], values["retrieval.top_k"])
    assert (settings.decoding.max_words, settings.decoding.repeat_penalty) == (6, 1)  # The model's, and the one given.


@pytest.mark.slow
@pytest.mark.usefixtures("private_ray")
def test_a_trial_that_is_stopped_gives_its_cores_back(tiny_settings, tmp_path):
    sweep = read_sweep(
        Location.parse(TUNING / "quick.yaml"), [*tiny_settings, "model.layers=1", f"output={tmp_path}"], None
    )
    with training_session(sweep.recipe) as layout:
        import ray
        from ray import tune

        from nocrek.training.sweeps.trials import TrainingTrial

        places = {"output": Location.parse(tmp_path), "folder": tmp_path}
        trial = ray.remote(num_cpus=0)(tune.with_parameters(TrainingTrial, sweep=sweep, layout=layout, **places))
        actor = trial.remote({"optim.lr": 0.01})
        assert ray.get(actor.train.remote())["epochs"] == 1
        ray.get(actor.stop.remote())  # As Tune stops one.
        ray.kill(actor)
        eventually(all_cores_are_free, 20)
    (folder,) = (tmp_path / "trials").iterdir()
    assert len(read_epochs(Location.parse(folder / "stage1"))) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("private_ray")
def test_cores_are_freed_that_a_dying_controller_asks_for_again(tmp_path):
    import ray

    class TrainController:
        __qualname__ = "TrainController"

        def run(self):
            while True:  # As Ray Train's does when its workers die as they start.
                group = ray.util.placement_group([{"CPU": 1}])
                (tmp_path / "started").touch()
                time.sleep(0.05)
                ray.util.remove_placement_group(group)

    earlier = ray.util.placement_group_table().keys()
    controller, ours = ray.remote(num_cpus=0)(TrainController).remote(), ray.util.placement_group([{"CPU": 1}])
    controller.run.remote()
    eventually((tmp_path / "started").exists)
    (killing := threading.Timer(1, ray.kill, [controller])).start()
    free_orphaned_groups()
    killing.join()
    groups = ray.util.placement_group_table()
    assert [key for key in groups.keys() - earlier if groups[key]["state"] != "REMOVED"] == [ours.id.hex()]
    ray.util.remove_placement_group(ours)


def test_asha_stops_a_poor_trial_by_what_restored_ones_had_reached():
    from types import SimpleNamespace

    from nocrek.training.sweeps.search import _Asha

    asha = _Asha("epochs", metric="merit", mode="max", max_t=100, reduction_factor=2)
    poor, good = (SimpleNamespace(trial_id=name, last_result={}) for name in ("poor", "good"))
    for trial in (SimpleNamespace(trial_id="restored", last_result={"merits": [50, 60]}), poor, good):
        asha.on_trial_add(None, trial)
    assert asha.on_trial_result(None, poor, {"epochs": 1, "merit": 40}) == "STOP"
    assert asha.on_trial_result(None, good, {"epochs": 1, "merit": 55}) == "CONTINUE"


def test_only_a_finished_trial_wins():
    sweep = read_sweep(Location.parse(TUNING / "alpha.yaml"), [], None)
    values = dict.fromkeys(sweep.space, 0.1)
    trials = [
        Outcome("a", values, "stopped early", 1, {"merit": 99}),
        Outcome("b", values, "finished", 2, {"merit": 50}),
        Outcome("c", values, "failed", 0, {}, "<b>|no"),
    ]
    results = Results.of(trials, 3)
    assert (results.best, results.partial) == ("b", False)
    assert Results.of(trials, 4).partial
    assert r"failed: \<b\>\|no |" in as_markdown(results, sweep)


def test_the_shipped_sweeps_are_valid(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kinds = {file.stem: read_sweep(Location.parse(file), [], None).kind for file in TUNING.iterdir()}
    assert kinds == {"alpha": "stage 2", "decoding": "decoding"} | dict.fromkeys(
        ("finetune", "open", "paper", "quick"), "training"
    )
    assert find_sweep("open") == find_sweep("tuning/open.yaml") == Location.parse(TUNING / "open.yaml")
    assert "no such sweep; give a YAML file or one of alpha, decoding" in cli("tune", "opne")[2]


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        ("space: {alpha: [1]}", "", "did you mean 'scst.alpha'"),
        ("space: {scst.alpha: [1]}", "", "scst.epochs is 0"),
        ("space: {optim.lr: {low: 0, high: 1, log: true}}", "", "above 0 for a log range"),
        ("space: {optim.lr: {low: 0, hihg: 1}}", "", "optim.lr: high"),
        ("space: {loss.padding_ratio: {low: 0, high: 15}}", "", "loss.padding_ratio: Input should be less"),
        ("space: {optim.lr: 0.1}", "", "needs a list of choices"),
        ("space: {workers: [1, 2]}", "", "can't be swept"),
        ("space: {optim.lr: [0.1]}\ntrails: 3", "", "trails"),
        ("space: {optim.lr: [0.1]}", "optim.lr=1", "is swept"),
        ("space: {optim.lr: [0.1]}", "val_split=null", "val_split can't be null"),
        ("recipe: open-scst\nspace: {optim.lr: [0.1]}", f"start={STARTER}", "skips stage 1"),
        ("space: {decoding.beam: [1]}", "start=model", "--model"),
        ("[]", "", "must be a mapping"),
    ],
)
def test_a_bad_sweep_is_refused_at_once(cli, tmp_path, text, change, message):
    (tmp_path / "sweep.yaml").write_text(text)
    status, _, messages = cli(
        "tune", tmp_path / "sweep.yaml", "data=shards", f"output={tmp_path / 'out'}", *change.split()
    )
    assert (status, message in messages, (tmp_path / "out").exists()) == (1, True, False), messages
