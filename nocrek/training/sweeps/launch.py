"""Runs a sweep, and exports its best trial."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from nocrek.captioning.pipeline import Pipeline
from nocrek.cluster.layout import Layout
from nocrek.common.lock import run_lock
from nocrek.common.records import read_json
from nocrek.common.storage import Location
from nocrek.data.shards import Split
from nocrek.errors import NocrekError
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model
from nocrek.training.job import make_job, recipe_device
from nocrek.training.recipe import settings_of
from nocrek.training.run.estimate import Estimate, validation_seconds
from nocrek.training.run.folder import PLACES, checked_output, require_same, write_recipe
from nocrek.training.run.launch import estimate, fit, require_packages, tell, training_session
from nocrek.training.run.tracking import tracked_sweep
from nocrek.training.sweeps.definition import Sweep
from nocrek.training.sweeps.report import Outcome, Results, as_markdown, write_report
from nocrek.vocabulary.embedding import EmbeddedEntries
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.sync import read_knowledge

_DEFINITION = "sweep.json"


@dataclass(frozen=True)
class SweepResult:
    """What a sweep gave. Printed, it is the table that the command shows."""

    model: str | None
    """The address of the best trial's model; None if no trial has finished."""
    trials: list[Outcome]
    """Each trial's `id`, `values`, `state`, `epochs` and `scores`. The best comes first."""
    partial: bool
    """Whether it was interrupted."""
    report: str
    estimate: Estimate | None = None
    """After a dry run: the cost if no trial is stopped early."""

    def __str__(self) -> str:
        return self.report


def _described(sweep: Sweep) -> dict[str, Any]:
    """The settings that must be the same when a sweep is resumed."""
    file = {key: value for key, value in asdict(sweep.file).items() if key not in ("recipe", "settings")}
    settings = settings_of(sweep.recipe)
    # Unlike a run, a sweep can't move: Tune's snapshot holds these.
    places = {f"the place of {key}": str(Location.parse(settings[key])) for key in PLACES if settings[key]}
    return dict(json.loads(json.dumps(settings | file | places | {"--model": sweep.model})))


def run_sweep(sweep: Sweep, resume: bool, dry_run: bool = False) -> SweepResult:
    output = checked_output(sweep.recipe, resume, _DEFINITION)
    if resume:
        require_same(read_json(output / _DEFINITION), _described(sweep), output)
    decoding = sweep.kind == "decoding"
    if decoding and sweep.recipe.track:
        raise NocrekError("this sweep trains nothing, so there are no curves to track")
    if not decoding:
        require_packages(sweep.recipe)
    inputs = _decoding_inputs(sweep) if decoding else {"output": output, "folder": Path.cwd()}
    each = replace(sweep.recipe, workers=1) if decoding else sweep.recipe
    with training_session(each, sweep.file.concurrent) as layout:
        # Reports now what would stop every trial.
        job = None if decoding else make_job(sweep.recipe_of({}, output / "trials/any"), tell)
        if job and not job.val:
            raise NocrekError("trials compare on validation photos; prepare a val split, or raise val_share")
        if dry_run:
            return _estimated(sweep, estimate(job, layout) if job else _decoding_estimate(sweep, **inputs))
        with run_lock(output):
            checked_output(sweep.recipe, resume, _DEFINITION)  # Another sweep may have used the folder meanwhile.
            if not resume:
                write_report(Results.of([], sweep.file.trials), sweep, output)
                (output / _DEFINITION).write(json.dumps(_described(sweep), indent=1).encode())
            with tracked_sweep(sweep.recipe, output):
                results = _run_trials(sweep, layout, output, inputs)
    report, best = as_markdown(results, sweep), output / "best"
    if results.best:
        report += f"\nThe best trial{' so far' if results.partial else ''} has its recipe and model in {best}"
    return SweepResult((best / "model").uri if results.best else None, results.trials, results.partial, report)


def _run_trials(sweep: Sweep, layout: Layout, output: Location, inputs: dict[str, Any]) -> Results:
    from ray import tune

    from nocrek.training.sweeps.search import search
    from nocrek.training.sweeps.trials import TrainingTrial, decoding_trial

    if sweep.kind == "stage 2" and not sweep.recipe.skips_stage_one:
        sweep = _from_shared_stage_one(sweep, layout, output / "stage1")
    sweep, decoding = _with_whole_addresses(sweep), sweep.kind == "decoding"
    trial = tune.with_parameters(decoding_trial if decoding else TrainingTrial, sweep=sweep, layout=layout, **inputs)
    results = search(tune.with_resources(trial, _resources(layout, decoding)), sweep, output)
    _export_best(results, sweep, output)
    return results


def _estimated(sweep: Sweep, trial: Estimate) -> SweepResult:
    whole = replace(trial, seconds=trial.seconds * math.ceil(sweep.file.trials / sweep.file.concurrent))
    document = asdict(sweep.file) | {"recipe": asdict(sweep.recipe)}
    text = f"{yaml.safe_dump(document, sort_keys=False)}# {whole} That is if no trial is stopped early."
    return SweepResult(None, [], False, text, whole)


def _decoding_estimate(sweep: Sweep, model: Model, knowledge: EmbeddedEntries, val: Split) -> Estimate:
    device = recipe_device(sweep.recipe)
    return Estimate.here(validation_seconds(Pipeline(model, knowledge, device), val), device)


def _with_whole_addresses(sweep: Sweep) -> Sweep:
    """Put the endpoint and region into S3 addresses, since a trial's process may have other settings."""
    places = {key: getattr(sweep.recipe, key) or "" for key in ("data", "knowledge", "start")}
    whole: dict[str, Any] = {
        key: Location.parse(place).uri for key, place in places.items() if place.startswith("s3://")
    }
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
        fit(make_job(sweep.recipe_of({"scst.epochs": 0}, folder), tell), layout, tell, folder.parent)
    return replace(sweep, recipe=replace(sweep.recipe, start=(folder / "model").uri, finetune=False))


def _export_best(results: Results, sweep: Sweep, output: Location) -> None:
    from nocrek.training.sweeps.trials import trial_folder, tuned

    best = next((trial for trial in results.trials if trial.id == results.best), None)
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
