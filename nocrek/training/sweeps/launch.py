"""Runs a sweep, and exports its best trial."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml

from nocrek.cluster.layout import Layout
from nocrek.common.lock import run_lock
from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.data.shards import Split
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model
from nocrek.training.input.batches import with_whole_batches
from nocrek.training.job import make_job, recipe_device
from nocrek.training.recipe import settings_of
from nocrek.training.run.folder import PLACES, checked_output, require_same, write_recipe
from nocrek.training.run.launch import fit, require_deepspeed, tell, training_session
from nocrek.training.sweeps.definition import Sweep
from nocrek.training.sweeps.report import Results, write_report
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.sync import read_knowledge

_DEFINITION = "sweep.json"


def _described(sweep: Sweep) -> dict[str, Any]:
    """The settings that must be the same when a sweep is resumed."""
    file = {key: value for key, value in asdict(sweep.file).items() if key not in ("recipe", "settings")}
    settings = settings_of(sweep.recipe)
    # Unlike a run, a sweep can't move: Tune's snapshot holds these.
    places = {f"the place of {key}": str(Location.parse(settings[key])) for key in PLACES if settings[key]}
    return dict(json.loads(json.dumps(settings | file | places | {"--model": sweep.model})))


def run_sweep(sweep: Sweep, resume: bool) -> Results:
    output = checked_output(sweep.recipe, resume, _DEFINITION)
    if resume:
        require_same(read_json(output / _DEFINITION), _described(sweep), output)
    decoding = sweep.kind == "decoding"
    if not decoding:
        require_deepspeed()
    inputs = _decoding_inputs(sweep) if decoding else {"output": output, "folder": Path.cwd()}
    each = replace(sweep.recipe, workers=1) if decoding else sweep.recipe
    with training_session(each, sweep.file.concurrent) as layout, run_lock(output):
        checked_output(sweep.recipe, resume, _DEFINITION)  # Another sweep may have used the folder meanwhile.
        from ray import tune

        from nocrek.training.sweeps.search import search
        from nocrek.training.sweeps.trials import TrainingTrial, decoding_trial

        if not decoding:
            make_job(with_whole_batches(sweep.recipe, tell), tell)  # Reports now what would stop every trial.
        if not resume:
            write_report(Results.of([], sweep.file.trials), sweep, output)
            (output / _DEFINITION).write(json.dumps(_described(sweep), indent=1).encode())
        if sweep.kind == "stage 2" and not sweep.recipe.skips_stage_one:
            sweep = _from_shared_stage_one(sweep, layout, output / "stage1")
        sweep = _with_whole_addresses(sweep)
        trial = tune.with_parameters(
            decoding_trial if decoding else TrainingTrial, sweep=sweep, layout=layout, **inputs
        )
        results = search(tune.with_resources(trial, _resources(layout, decoding)), sweep, output)
        _export_best(results, sweep, output)
    return results


def _with_whole_addresses(sweep: Sweep) -> Sweep:
    """Put the endpoint and region into S3 addresses, since a trial's process may have other settings."""
    places = {key: getattr(sweep.recipe, key) or "" for key in ("data", "knowledge", "start")}
    whole: dict[str, Any] = {key: Location.parse(it).uri for key, it in places.items() if it.startswith("s3://")}
    return replace(sweep, recipe=replace(sweep.recipe, **whole))


def _decoding_inputs(sweep: Sweep) -> dict[str, Any]:
    recipe, model = sweep.recipe, Model.load(sweep.model)
    val = Split.open(Location.parse(recipe.data), str(recipe.val_split))
    model.settings.extractor.require(val.manifest.extractor, val.folder)
    store = EntryTable(recipe.knowledge) if recipe.knowledge else None
    knowledge = read_knowledge(store, Encoder(*model.settings.encoding, recipe_device(recipe)))
    return {"model": model, "knowledge": knowledge, "val": val}


def _resources(layout: Layout, decoding: bool) -> dict[str, float]:
    import ray

    if decoding:
        return {"CPU": layout.threads, "GPU": layout.gpu}
    # A training trial only steers its workers. It stays on this node, which outlives them and has the same files.
    return {"CPU": 0, f"node:{ray.util.get_node_ip_address()}": 0.001}


def _from_shared_stage_one(sweep: Sweep, layout: Layout, folder: Location) -> Sweep:
    if not (folder / "model/model.json").exists():
        tell("Stage 1, which all trials share")
        fit(make_job(sweep.recipe_of({"scst.epochs": 0}, folder), tell), layout, tell)
    return replace(sweep, recipe=replace(sweep.recipe, start=(folder / "model").uri, finetune=False))


def _export_best(results: Results, sweep: Sweep, output: Location) -> None:
    from nocrek.training.sweeps.trials import trial_folder, tuned

    best = next((it for it in results.trials if it.id == results.best), None)
    if best is None:
        return
    target = output / "best"
    recipe = replace(sweep.recipe_of(best.values, target), output="")
    if sweep.kind == "decoding":
        tuned(Model.load(sweep.model), recipe).save(target / "model")
        chosen = {"retrieval": asdict(recipe.retrieval), "decoding": asdict(recipe.decoding)}
        (target / "recipe.yaml").write(yaml.safe_dump(chosen, sort_keys=False).encode())
    else:
        Model.read(trial_folder(output, best.id) / "model").save(target / "model")
        write_recipe(recipe, target)
