"""A sweep's file, checked against the recipe that it varies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, FiniteFloat, with_config

from nocrek.common.documents import build
from nocrek.common.records import read_yaml
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.training.input.batches import with_whole_batches
from nocrek.training.recipe import (
    STORED_WITH_MODEL,
    Amount,
    Count,
    Recipe,
    changed,
    check_key,
    known_keys,
    load_recipe,
    with_stored_settings,
)

_PACKAGE = Path(__file__).parents[2]
# The wheel has them in the package, and a checkout has them beside it.
_BUILT_IN = _PACKAGE / "tuning" if (_PACKAGE / "tuning").is_dir() else _PACKAGE.with_name("tuning")
_STAGE_TWO_IGNORES = ("model.", "optim.epoch", "optim.batch_size", "optim.accumulation", "optim.lr", "optim.new_lr")
_SWEEPABLE = (*STORED_WITH_MODEL, "model.", "loss.", "optim.", "scst.", "seed")

Value = int | float | bool | str


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Range:
    low: FiniteFloat
    high: FiniteFloat
    log: bool = False

    def __post_init__(self) -> None:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 for a log range")


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class SweepFile:
    space: Annotated[dict[str, Any], Field(min_length=1)]
    recipe: str = "open"
    settings: dict[str, Any] = field(default_factory=dict)
    trials: Annotated[int, Field(ge=1, le=10_000)] = 16
    concurrent: Count = 1
    grace_epochs: Count = 1
    """ASHA stops no trial before this many epochs."""
    reduction: Annotated[float, Field(gt=1, allow_inf_nan=False)] = 2
    """At each of ASHA's rungs, one trial in so many goes on."""
    f1_weight: Amount = 1


@dataclass(frozen=True)
class Sweep:
    file: SweepFile
    recipe: Recipe
    space: dict[str, Range | list[Value]]
    kind: Literal["training", "stage 2", "decoding"]
    model: str | None = None
    """The model of a decoding sweep; the starter by default."""

    def is_whole(self, key: str) -> bool:
        """Whether the key takes only whole numbers."""
        return key.endswith("epoch_photos") or type(attrgetter(key)(self.recipe)) is int

    def recipe_of(self, values: Mapping[str, Value], output: Location) -> Recipe:
        """Make the recipe of the trial that has drawn `values`."""
        return with_whole_batches(changed(self.recipe, {**values, "output": output.uri}, "a trial"))


def _dotted(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten sections into dotted keys. A range is a mapping too, and stays one."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict) and f"{key}." in _SWEEPABLE
        flat |= {f"{key}.{leaf}": inner for leaf, inner in value.items()} if nested else {key: value}
    return flat


def _space(file: SweepFile, source: Location) -> dict[str, Range | list[Value]]:
    space: dict[str, Range | list[Value]] = {}
    for key, given in _dotted(file.space).items():
        check_key(key, source)
        if key not in known_keys():
            raise NocrekError(f"{source}: {key} has no effect any more, so it can't be swept")
        if not key.startswith(_SWEEPABLE):
            raise NocrekError(f"{source}: {key} can't be swept; it is the same for all trials")
        if not given or not isinstance(given, dict | list):
            raise NocrekError(f"{source}: {key} needs a list of choices, or a range such as {{low: 0, high: 1}}")
        where = f"{source}: {key}"
        space[key] = build(Range, given, where) if isinstance(given, dict) else build(list[Value], given, where)
    return space


def find_sweep(name: str) -> Location:
    """Find a built-in sweep by its name or by its path in a checkout, or else a file."""
    built_in = {file.stem: Location.parse(file) for file in sorted(_BUILT_IN.glob("*.yaml"))}
    source = built_in.get(name) or Location.parse(name)
    if not source.exists() and Path(name).parent == Path("tuning"):
        source = built_in.get(Path(name).stem, source)
    if not source.exists():
        raise NocrekError(f"{name}: no such sweep; give a YAML file or one of {', '.join(built_in)}")
    return source


def read_sweep(source: Location, changes: Sequence[str], model: str | None, **sizes: int) -> Sweep:
    document = read_yaml(source, unique_keys=True)
    if not isinstance(document, dict):
        raise NocrekError(f"{source}: a sweep must be a mapping with `recipe` and `space`")
    file = build(SweepFile, {key: value for key, value in document.items() if value is not None} | sizes, source)
    space, settings = _space(file, source), _dotted(file.settings)
    for key in settings:
        check_key(key, source)
    given = {*settings, *(change.partition("=")[0] for change in changes)}
    if both := sorted(given & space.keys()):
        raise NocrekError(f"{source}: {both[0]} is swept, so it can't also be set")
    decoding = all(key.startswith(STORED_WITH_MODEL) for key in space)
    if decoding and "start" in given:
        raise NocrekError(f"{source}: this sweep trains nothing; name its model with --model")
    if model and not decoding:
        raise NocrekError(f"{source}: --model is for decoding sweeps; stage 2 begins from start=MODEL")
    recipe = load_recipe(file.recipe, [*(f"{key}={value}" for key, value in settings.items()), *changes], source.parent)
    if not recipe.val_split:
        raise NocrekError("trials compare on the validation split, so val_split can't be null")
    if decoding:
        recipe = with_stored_settings(recipe, model, given)
    second = all(key.startswith("scst.") for key in space) or recipe.skips_stage_one
    sweep = Sweep(file, recipe, space, "decoding" if decoding else "stage 2" if second else "training", model)
    _check_values(sweep, source)
    return sweep


def _check_values(sweep: Sweep, source: Location) -> None:
    recipe = sweep.recipe
    for key, values in sweep.space.items():
        if key.startswith("scst.") and not recipe.scst.epochs:
            raise NocrekError(f"{source}: {key} would change nothing, since scst.epochs is 0")
        if key.startswith(_STAGE_TWO_IGNORES) and recipe.skips_stage_one:
            raise NocrekError(f"{source}: {key} would change nothing, since start= skips stage 1")
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            changed(recipe, {key: value}, source)
