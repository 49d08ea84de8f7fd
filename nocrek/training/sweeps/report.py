"""A sweep's table and plot."""

import io
from dataclasses import dataclass
from typing import Literal

from nocrek.common import formats
from nocrek.common.documents import write_document
from nocrek.common.storage import Location
from nocrek.training.sweeps.definition import Range, Sweep, Value

RESULTS = "trials.json"
_MARKERS = {"finished": "o", "stopped early": "x", "unfinished": "+", "failed": "1"}


@dataclass(frozen=True)
class Outcome:
    """One trial: its settings, and how far it got."""

    id: str
    values: dict[str, Value]
    state: Literal["finished", "stopped early", "unfinished", "failed"]
    epochs: int
    scores: dict[str, float]
    """The validation scores and the "merit" of its latest epoch. Empty until it has finished one."""
    error: str = ""


@dataclass(frozen=True)
class Results:
    """The content of trials.json."""

    wanted: int
    """The number of trials that were asked for."""
    partial: bool
    best: str | None
    """The id of the finished trial with the highest merit."""
    trials: list[Outcome]

    @classmethod
    def of(cls, trials: list[Outcome], wanted: int) -> "Results":
        ranked = sorted(
            trials, key=lambda trial: (trial.state != "finished", -trial.epochs, -trial.scores.get("merit", 0))
        )
        finished = [trial for trial in trials if trial.state == "finished"]
        best = max(finished, key=lambda trial: trial.scores["merit"]).id if finished else None
        return cls(wanted, _ended(trials) < wanted, best, ranked)

    @property
    def summary(self) -> str:
        states = [trial.state for trial in self.trials]
        counts = ", ".join(f"{states.count(state)} {state}" for state in _MARKERS if state in states) or "none begun"
        if self.partial:
            return f"PARTIAL: {_ended(self.trials)} of {self.wanted} trials have ended ({counts}); --resume goes on."
        return f"{self.wanted} trial(s): {counts}." + (f" The best is {self.best}." if self.best else "")


def _ended(trials: list[Outcome]) -> int:
    return sum(trial.state != "unfinished" for trial in trials)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return "".join(f"\\{letter}" if letter in "\\|<>[]`*" else letter for letter in " ".join(str(value).split()))


def as_markdown(results: Results, sweep: Sweep) -> str:
    scores = list(dict.fromkeys(name for trial in results.trials for name in trial.scores))
    rows = [
        [trial.id, *(_cell(trial.values[key]) for key in sweep.space), str(trial.epochs)]
        + [f"{trial.scores[name]:.1f}" if name in trial.scores else "" for name in scores]
        + [_cell(f"{trial.state}: {trial.error}" if trial.error else trial.state)]
        for trial in results.trials
    ]
    header = ["Trial", *sweep.space, "Epochs", *(name.removeprefix("val_") for name in scores), "State"]
    table = "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
    return f"{results.summary}\n\n{table}"


def _plot(results: Results, sweep: Sweep) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 3 * len(sweep.space), 3.6), layout="constrained")
    panels = figure.subplots(1, len(sweep.space), sharey=True, squeeze=False)[0]
    for axes, (key, values) in zip(panels, sweep.space.items(), strict=True):
        for colour, (state, marker) in enumerate(_MARKERS.items()):
            if trials := [trial for trial in results.trials if trial.state == state and trial.scores]:
                places = [
                    trial.values[key] if isinstance(values, Range) else values.index(trial.values[key])
                    for trial in trials
                ]
                merits = [trial.scores["merit"] for trial in trials]
                axes.scatter(places, merits, marker=marker, label=state, color=f"C{colour}")
        axes.set_xlabel(key)
        if isinstance(values, Range):
            axes.set_xscale("log" if values.log else "linear")
            axes.tick_params("x", which="both", labelrotation=45, labelsize="small")
        else:
            axes.set_xticks(range(len(values)), map(str, values), parse_math=False)
    panels[0].set_ylabel(f"val CIDEr + {sweep.file.f1_weight:g} × F1")
    panels[0].legend()
    figure.suptitle(results.summary, fontsize="small", wrap=True)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()


def write_report(results: Results, sweep: Sweep, output: Location) -> None:
    write_document(output / RESULTS, results, formats.SWEEP_RESULTS)
    (output / "trials.md").write(as_markdown(results, sweep).encode())
    if any(trial.scores for trial in results.trials):
        (output / "trials.png").write(_plot(results, sweep))
