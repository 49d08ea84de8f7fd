"""The settings of a training run: a YAML recipe, and key=value changes to it."""

import difflib
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from nocrek.common.documents import build
from nocrek.common.records import read_yaml
from nocrek.common.storage import Location
from nocrek.decoding.beam import DecodingConfig
from nocrek.errors import NocrekError
from nocrek.models.bundle import read_settings
from nocrek.models.retrieval import RetrievalConfig
from nocrek.vision.spec import ExtractorSpec

_BUILT_IN = Path(__file__).parents[1] / "recipes"
_MAX_BASES = 8
STORED_WITH_MODEL = ("retrieval.", "decoding.")
"""Prefixes of the keys that need no training, and that a model's folder holds."""
_RETIRED = {
    "retrieval.photo_scale": (30, "--min-confidence sets how readily example photos are named"),
    "retrieval.photo_offset": (-7.5, "--min-confidence sets how readily example photos are named"),
    "decoding.stop_penalty": (4.5, "decoding.support_bonus leaves less room for padding"),
}
"""Keys that stored recipes may still hold, each with its last default and what has taken its place."""

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class ModelConfig:
    family: Literal["nocrek", "vis2w", "updown"] = "nocrek"
    hidden: Annotated[int, Field(ge=2)] = 256
    """The width of UpDown's LSTMs."""
    keys: str | None = None
    """A BERT checkpoint that turns definitions into keys. By default SigLIP makes the keys."""
    key_map: bool = False
    """With `keys`: add each name's vector to its definition's, and score them through a linear map from the photo."""
    masked: bool = False
    """Train on masked words, and decode by appending a mask."""
    step_one_words: Annotated[int, Field(ge=0, le=200)] = 0
    step_one_tags: Annotated[int, Field(ge=0, le=200)] = 0
    """The paper's L and N: the places in step 1 for a masked caption and for tags."""
    checkpoint: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A BERT checkpoint: a Hugging Face name or a folder."""
    layers: Count = 3
    """How many of its layers are kept, from the bottom."""
    caption_regions: Count = 5
    """Step 2 reads the first regions only; step 1 reads all."""
    min_word_count: Count = 2
    """Rarer words are left out of the lexicon."""
    grounding: bool = False
    """Fit a check of each word against the photo, by which decoding leaves out what is not there."""
    dropout: Share = 0.1
    feature_dropout: Share = 0.2


@dataclass(frozen=True)
class LossConfig:
    padding_ratio: Share = 0.15
    """The share of "no object" targets that is replaced by random entries."""
    no_object_weight: Amount = 0.1
    retrieval_weight: Amount = 1.0
    label_smoothing: Share = 0.1
    disguise_share: Share = 0.3
    """How often a taught word is shown as a new one, with a blurred key of any kind."""
    captions_per_photo: Count = 5
    only_tagged: bool = False
    """Train only with the entries that are classes of the training split's tags."""
    mask_share: Share = 0.15
    most_masked: Count = 3


@dataclass(frozen=True)
class TextConfig:
    split: str | None = None
    """Captions without photos, from `nocrek prepare --text-only`, to mix with the train split."""
    share: Annotated[float, Field(ge=0, le=0.99)] = 0.75
    """Their part of an epoch. The rest is one pass over the photos."""
    late_share: Annotated[float, Field(ge=0, le=0.99)] = 0.25
    """Their part in the last quarter of the epochs, in which the photos repeat."""

    def shares(self, epochs: int) -> list[float]:
        late = (epochs + 2) // 4
        return [self.share] * (epochs - late) + [self.late_share] * late


@dataclass(frozen=True)
class OptimConfig:
    epochs: Count = 7
    epoch_photos: Count | None = None
    """An epoch of only so many photos, drawn anew each time."""
    batch_size: Count = 16
    """Photos in one optimizer step, over all workers."""
    accumulation: Count = 1
    """Micro-batches in one step of one worker."""
    lr: Amount = 4e-4
    """For the weights that come from the checkpoint."""
    new_lr: Amount = 1e-3
    weight_decay: Amount = 0.05
    warmup: Share = 0.05
    """The share of steps over which the rates rise; then they fall linearly to zero."""
    clip: Amount = 1.0


@dataclass(frozen=True)
class ScstConfig:
    epochs: Annotated[int, Field(ge=0)] = 0
    """With 0 there is no stage 2."""
    epoch_photos: Count | None = None
    batch_size: Count = 16
    accumulation: Count = 1
    lr: Amount = 3e-5
    reward: Literal["cider", "encoder"] = "cider"
    """CIDEr-D against the references, or the frozen encoder's cosine of the caption and the photo."""
    alpha: Amount = 0.3
    """The reward for each distinct retrieved entry that a caption says."""
    only_targets: bool = True
    """Whether that entry must also be in the photo's captions or tags."""
    invention_penalty: Amount = 0.0
    """For each entry that a caption says and that is in neither."""
    samples: Count = 5
    draw: Literal["random", "beam"] = "random"
    """A beam takes the likeliest captions, as Cornia et al. (2020) do."""
    baseline: Literal["leave-one-out", "greedy"] = "leave-one-out"
    temperature: Annotated[float, Field(ge=0.05, le=10)] = 1.0
    """Below 1, fewer samples are spoilt by the words that label smoothing left a chance."""

    def __post_init__(self) -> None:
        if self.draw == "beam" and self.baseline == "greedy":
            raise ValueError("a beam needs the leave-one-out baseline")
        if self.baseline == "leave-one-out" and self.samples < 2:
            raise ValueError("the leave-one-out baseline needs at least 2 samples")


@dataclass(frozen=True)
class Recipe:
    data: str = ""
    """The output of `nocrek prepare`."""
    output: str = ""
    """A new folder for checkpoints, logs and the model."""
    start: str | None = None
    """A trained model to go on from. Without `finetune`, only stage 2 is run."""
    finetune: bool = False
    """Run stage 1 on `start`, or on the starter model, and add the captions' words to its lexicon."""
    train_split: str = "train"
    val_split: str | None = "val"
    val_share: Annotated[float, Field(ge=0, le=0.5)] = 0
    """If the data has no `val_split`: the share of the training photos that is held out in its place."""
    knowledge: str | None = None
    """A store; by default the built-in vocabulary. Entries that hold a held-out word are used in validation only."""
    extractor: str | None = ExtractorSpec.checkpoint
    """The checkpoint that the shards must come from, or null for any."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    workers: Count = 1
    device: Literal["auto", "cpu", "gpu"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "mixed"] = "auto"
    zero: Annotated[int, Field(ge=0, le=2)] = 0
    compile: bool = False
    """Whether torch.compile is used on the transformer's layers."""
    keep_checkpoints: Count = 2
    checkpoint_seconds: Amount = 120
    restarts: Annotated[int, Field(ge=0)] = 3
    """How often workers may fail in a row, with no checkpoint in between."""
    track: Literal["wandb", "mlflow", "wandb,mlflow", "mlflow,wandb"] | None = None
    """The experiment trackers that get a copy of the log."""
    model: ModelConfig = field(default_factory=ModelConfig)
    text: TextConfig = field(default_factory=TextConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    scst: ScstConfig = field(default_factory=ScstConfig)
    retrieval: RetrievalConfig = field(default_factory=RetrievalConfig)
    decoding: DecodingConfig = field(default_factory=DecodingConfig)

    def __post_init__(self) -> None:
        if self.scst.epochs and self.model.family != "nocrek":
            raise ValueError("stage 2 is NOC-REK's; set scst.epochs=0 for UpDown")
        if self.skips_stage_one and not self.scst.epochs:
            raise ValueError("start skips stage 1, so scst.epochs must be at least 1; or use the recipe finetune")

    @property
    def trackers(self) -> list[str]:
        return self.track.split(",") if self.track else []

    @property
    def continues(self) -> bool:
        """Whether the run begins with a trained model: `start`, or the starter if that is None."""
        return bool(self.start) or self.finetune

    @property
    def skips_stage_one(self) -> bool:
        return bool(self.start) and not self.finetune

    def for_stage_two(self) -> "Recipe":
        """Copy stage 2's schedule into `optim`, where the engine reads it."""
        scst = self.scst
        sizes = {key: getattr(scst, key) for key in ("epochs", "epoch_photos", "batch_size", "accumulation")}
        return replace(self, optim=replace(self.optim, lr=scst.lr, new_lr=scst.lr, **sizes))

    @property
    def micro_batch(self) -> int:
        return self.optim.batch_size // (self.workers * self.optim.accumulation)


def known_keys(kind: Any = Recipe) -> Iterator[str]:
    for item in fields(kind):
        if is_dataclass(item.type):
            yield from (f"{item.name}.{key}" for key in known_keys(item.type))
        else:
            yield item.name


def check_key(key: str, where: object) -> None:
    known = list(known_keys())
    if key not in known and key not in _RETIRED:
        close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
        hint = f"did you mean {close[0]!r}?" if close else "docs/training.md lists the keys"
        raise NocrekError(f"{where}: unknown key {key!r}; {hint}")


def _read(name: str, beside: Location | None = None, depth: int = 0) -> tuple[dict[str, Any], set[str]]:
    """Read a recipe over its base. Returns the values by dotted key, and the keys that the user's own files set."""
    built_in = sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))
    if name in built_in:
        source = Location.parse(_BUILT_IN / f"{name}.yaml")
    else:
        source = beside / name if beside else Location.parse(name)
    if not source.exists():
        raise NocrekError(f"{name}: no such recipe; give a YAML file or one of {', '.join(built_in)}")
    document = read_yaml(source, unique_keys=True)
    if not isinstance(document, dict):
        raise NocrekError(f"{source}: a recipe must be a mapping of keys to values")
    if depth > _MAX_BASES:
        raise NocrekError(f"{source}: its chain of bases runs in a circle")
    base = document.pop("base", None)
    values, given = _read(str(base), source.parent, depth + 1) if base else ({}, set())
    for top, content in document.items():
        flat = (
            {f"{top}.{key}": value for key, value in content.items()} if isinstance(content, dict) else {top: content}
        )
        for key in flat:
            check_key(str(key), source)
        values |= flat
        given |= set() if name in built_in else set(flat)
    return values, given


def load_recipe(name: str, changes: Sequence[str] = (), beside: Location | None = None) -> Recipe:
    """Load a built-in recipe or a YAML file, and apply key=value changes."""
    values, given = _read(name, beside)
    for change in changes:
        key, equals, value = change.partition("=")
        if not equals:
            raise NocrekError(f"{change!r}: a change must be written as key=value")
        check_key(key, "command line")
        # Left as text, so that the field's type decides: YAML would read a folder 3.10 as 3.1, and "no" as false.
        values[key] = None if value.lower() in ("null", "none") else value
        given.add(key)
    recipe = _built(values, f"recipe {name}")
    return with_stored_settings(recipe, recipe.start, given) if recipe.continues else recipe


def with_stored_settings(recipe: Recipe, model: str | None, given: Collection[str]) -> Recipe:
    """Take a model's retrieval and decoding settings, which may have been tuned, but for the keys in `given`."""
    keys = [key for key in known_keys() if key.startswith(STORED_WITH_MODEL) and key not in given]
    if not keys:  # As in a run's own recipe.yaml, whose `start` may have moved.
        return recipe
    stored = read_settings(model)
    return changed(recipe, {key: attrgetter(key)(stored) for key in keys}, model or "the starter model")


def settings_of(recipe: Recipe) -> dict[str, Any]:
    return {key: attrgetter(key)(recipe) for key in known_keys()}


def changed(recipe: Recipe, values: Mapping[str, Any], where: object) -> Recipe:
    return _built({**settings_of(recipe), **values}, where)


def _built(values: Mapping[str, Any], where: object) -> Recipe:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        if key in _RETIRED:
            default, instead = _RETIRED[key]
            if str(value).lower() not in (str(default).lower(), str(float(default))):
                print(f"Warning: {where}: {key} has no effect any more; {instead}", file=sys.stderr)
            continue
        section, _, leaf = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[leaf] = value
    return build(Recipe, nested, where)
