"""Ray Tune, with Optuna's TPE as the searcher and ASHA as the scheduler."""

import logging
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from nocrek.cluster.capacity import free_orphaned_groups
from nocrek.cluster.runtime import environment, last_cause
from nocrek.common import formats
from nocrek.common.documents import read_document
from nocrek.common.storage import Location
from nocrek.training.run.launch import tell
from nocrek.training.sweeps.definition import Range, Sweep
from nocrek.training.sweeps.report import RESULTS, Outcome, Results, write_report

_NAME = "tune"
_MOST_EPOCHS = 2**20
_SNAPSHOT_SECONDS = 10
_SETTINGS = {
    "TUNE_GLOBAL_CHECKPOINT_S": str(_SNAPSHOT_SECONDS),
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # Each trial has logs of its own.
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Asha(ASHAScheduler):
    """ASHA that remembers earlier trials' scores when a sweep is resumed. Tune's own starts with empty rungs."""

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        super().on_trial_add(tune_controller, trial)
        for epochs, merit in enumerate(trial.last_result.get("merits", ()), 1):
            self.on_trial_result(tune_controller, trial, {"epochs": epochs, "merit": merit})


def _outcome(trial: Any) -> Outcome:
    result = trial.last_result
    scores = {name: value for name, value in result.items() if name.startswith("val_") or name == "merit"}
    states: dict[str, Any] = {"TERMINATED": "stopped early", "ERROR": "failed"}
    state: Any = "finished" if result.get("finished") else states.get(trial.status, "unfinished")
    error = last_cause(cause) if state == "failed" and (cause := trial.get_error()) else ""
    return Outcome(trial.trial_id, dict(trial.config), state, result.get("epochs", 0), scores, error)


class _Reporter(tune.Callback):
    """Keeps the report current, so that it is true however the sweep ends."""

    def __init__(self, sweep: Sweep, output: Location) -> None:
        self._sweep, self._output = sweep, output
        self._written: list[Outcome] = []

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        scores = "  ".join(f"{name} {value:.4g}" for name, value in result.items() if name.startswith("val_"))
        tell(f"trial {trial.trial_id}  epoch {result['epochs']}  {scores}")

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        """Write the report if a trial has changed.

        At the experiment's end it would be too late: Tune then marks interrupted trials as if ASHA had stopped them.
        """
        outcomes = list(map(_outcome, trials))
        if outcomes == self._written:
            return
        for outcome in outcomes:
            if outcome.state != "unfinished" and any(
                written.id == outcome.id and written != outcome for written in self._written
            ):
                tell(f"trial {outcome.id}  {outcome.state}  {outcome.error}".strip())
        write_report(Results.of(outcomes, self._sweep.file.trials), self._sweep, self._output)
        self._written = outcomes


class _Cleaner(tune.Callback):
    """Frees the workers' cores of a trial that was killed: by the system, or by Tune soon after Ctrl-C."""

    def on_trial_error(self, *arguments: Any, **info: Any) -> None:
        free_orphaned_groups()

    on_experiment_end = on_trial_error


def _distribution(sweep: Sweep, key: str) -> optuna.distributions.BaseDistribution:
    values = sweep.space[key]
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(values)
    if sweep.is_whole(key):
        return optuna.distributions.IntDistribution(int(values.low), int(values.high), log=values.log)
    return optuna.distributions.FloatDistribution(values.low, values.high, log=values.log)


def _new_tuner(trainable: Any, sweep: Sweep, output: Location) -> Any:
    file, space = sweep.file, {key: _distribution(sweep, key) for key in sweep.space}
    # By default the first ten trials would be random, which is all of a small sweep.
    sampler = optuna.samplers.TPESampler(seed=sweep.recipe.seed, n_startup_trials=min(10, max(3, file.trials // 2)))
    goal = {"metric": "merit", "mode": "max"}
    halving = _Asha(
        "epochs", **goal, max_t=_MOST_EPOCHS, grace_period=file.grace_epochs, reduction_factor=file.reduction
    )
    return tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(space, **goal, sampler=sampler),
            scheduler=halving,
            num_samples=file.trials,
            max_concurrent_trials=file.concurrent,
            reuse_actors=sweep.kind == "decoding",
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=_NAME,
            storage_path=output.path,
            storage_filesystem=output.lasting_filesystem,
            callbacks=[_Reporter(sweep, output), _Cleaner()],
            sync_config=tune.SyncConfig(sync_period=_SNAPSHOT_SECONDS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),  # A trial keeps its own.
            verbose=0,
        ),
    )


def search(trainable: Any, sweep: Sweep, output: Location) -> Results:
    """Run the trials, resuming from Tune's snapshot if there is one. After Ctrl-C, the results are partial."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    state = output / _NAME
    with environment(_SETTINGS):
        if any(name.startswith("experiment_state") for name in state.children()):
            tuner = tune.Tuner.restore(
                state.path, trainable, resume_errored=True, storage_filesystem=state.lasting_filesystem
            )
        else:
            tuner = _new_tuner(trainable, sweep, output)
        tuner.fit()
    return read_document(output / RESULTS, Results, formats.SWEEP_RESULTS)
