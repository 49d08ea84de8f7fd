"""Checks a recipe against its data, and makes everything that the workers start from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nocrek.captioner import read_knowledge
from nocrek.data.held_out import LeakFilter
from nocrek.data.shards import Split
from nocrek.errors import NocrekError
from nocrek.hardware import pick_device
from nocrek.index import Index
from nocrek.knowledge.encoder import Encoder
from nocrek.knowledge.entry import digest, identity
from nocrek.knowledge.keys import Snapshot
from nocrek.knowledge.store import KnowledgeStore
from nocrek.metrics.cider import CiderD
from nocrek.models.bundle import Model, ModelSettings
from nocrek.storage import Location
from nocrek.training.initial import initial_network
from nocrek.training.objective import Objective
from nocrek.training.order import Order
from nocrek.training.recipe import Recipe
from nocrek.training.scst import SelfCritical, reward_scorer
from nocrek.training.survey import survey
from nocrek.training.vis2w import UpDownObjective, initial_updown
from nocrek.vision.checkpoints import config_of
from nocrek.vision.spec import BOX_VALUES, KeySpec, anchored

_STORAGE_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    output: Location
    train: Split
    val: Split | None
    model: Model
    training_knowledge: Snapshot
    knowledge: Snapshot
    """With the held-out words, for validation."""
    example_photos: Tensor
    scorer: CiderD | None = None
    """The reward, if there is a stage 2."""
    self_critical: bool = False

    @property
    def outputs(self) -> list[Location]:
        """Of each stage."""
        both = self.recipe.scst.epochs and not self.recipe.start
        return [self.output / "stage1", self.output] if both else [self.output]

    def stages(self) -> Iterator["Job"]:
        """Each must have exported its model before the next is asked for."""
        if not self.recipe.start:
            yield replace(self, output=self.outputs[0])
        if self.recipe.scst.epochs:
            yield self.stage_two(self.model if self.recipe.start else Model.read(self.outputs[0] / "model"))

    def stage_two(self, model: Model) -> "Job":
        recipe, scorer = self.recipe, self.scorer or reward_scorer(self.train)
        settings = replace(model.settings, retrieval=recipe.retrieval, decoding=recipe.decoding)
        model = replace(model, settings=settings)
        return replace(self, recipe=recipe.for_stage_two(), model=model, scorer=scorer, self_critical=True)

    def objective(self, device: torch.device) -> torch.nn.Module:
        if not self.model.retrieves:
            return UpDownObjective(self.model, self.recipe.loss, device)
        knowledge = self.training_knowledge
        index = Index.build(knowledge, self.model, device)
        kinds = index.keys.token.expand(3, -1, -1)
        if self.model.settings.keys.kind == "siglip":
            vectors = (knowledge.names, knowledge.definitions, self.example_photos)
            own = self.model.calibration.to(device).centred(*(tensor.to(device) for tensor in vectors))
            kinds = torch.where(own.any(-1, keepdim=True), own, kinds)
        first = Objective(self.model, index, kinds, self.recipe.loss)
        return SelfCritical(first, self.scorer, self.recipe.scst) if self.scorer and self.self_critical else first

    @property
    def order(self) -> Order:
        optim = self.recipe.optim
        steps = math.ceil(min(len(self.train), optim.epoch_photos or math.inf) / optim.batch_size)
        return Order(list(self.train.manifest.shards.values()), optim.batch_size, steps, self.recipe.seed)

    @property
    def inputs(self) -> str:
        """A digest of what the recipe names only by its place. A shard's name holds a digest of its photos."""
        entries = sorted((*entry.texts, *entry.photos) for entry in self.training_knowledge.entries)
        return digest(repr((self.train.manifest.shards, self.model.lexicon.words, entries)))


def _patient(uri: str) -> Location:
    return replace(Location.parse(uri), patience=_STORAGE_PATIENCE_SECONDS)


def _open_splits(recipe: Recipe) -> tuple[Split, Split | None]:
    root = _patient(recipe.data)
    train, val = Split.open(root, recipe.train_split), None
    if recipe.val_split:
        if not (root / recipe.val_split).exists():
            raise NocrekError(f"{root}: has no split {recipe.val_split!r}; prepare it, or set val_split=null")
        val = Split.open(root, recipe.val_split)
        for _ in val.shards():  # A damaged shard should stop the run now, not after the first epoch.
            pass
    spec = train.manifest.extractor
    if recipe.extractor and anchored(recipe.extractor) != spec.checkpoint:
        raise NocrekError(
            f"{train.folder}: these features come from {spec}, but the recipe's extractor is {recipe.extractor}"
        )
    if val:
        spec.require(val.manifest.extractor, val.folder)
    if recipe.scst.epochs and len(train) < recipe.scst.batch_size:
        raise NocrekError(f"{train.folder}: has {len(train)} photos, fewer than scst.batch_size")
    if not recipe.start and len(train) < recipe.optim.batch_size:
        raise NocrekError(f"{train.folder}: has {len(train)} photos, fewer than optim.batch_size")
    return train, val


def make_job(recipe: Recipe, say: Callable[[str], None]) -> Job:
    output = _patient(recipe.output)
    train, val = _open_splits(recipe)
    spec, held_out = train.manifest.extractor, train.manifest.held_out
    store = KnowledgeStore(recipe.knowledge) if recipe.knowledge else None
    output.check_writable()
    model = Model.load(recipe.start) if recipe.start else None
    if model:
        model.settings.extractor.require(spec, train.folder)
        if not model.retrieves:
            raise NocrekError(f"{recipe.start}: stage 2 is NOC-REK's, and this is an UpDown model")
    keys, width = model.settings.encoding[1:] if model else _keys(recipe, train)
    knowledge = read_knowledge(store, Encoder(spec, keys, width, pick_device()))
    allowed = (
        knowledge.where(lambda entry: False) if keys.kind == "examples" else _for_training(knowledge, recipe, train)
    )
    found = survey(train, allowed, recipe.model.min_word_count, recipe.seed)
    if model is None:
        network = (
            initial_updown(recipe, found, train) if keys.kind == "examples" else initial_network(recipe, found, spec)
        )
        settings = ModelSettings(spec, network.config, recipe.retrieval, recipe.decoding, held_out, keys)
        model = Model(settings, found.lexicon, found.calibration, network)
    entries = f"{len(allowed.entries)} of {len(knowledge.entries)} entries (the rest are held out or not needed)"
    say(f"{len(train)} photos, {len(model.lexicon.words)} words" + (f", {entries}" if model.retrieves else ""))
    scorer = reward_scorer(train) if recipe.scst.epochs else None
    return Job(recipe, output, train, val, model, allowed, knowledge, found.example_photos, scorer)


def _keys(recipe: Recipe, train: Split) -> tuple[KeySpec, int]:
    """The kind of keys, and their width."""
    spec, width = train.manifest.extractor, next(train.examples()).regions.shape[1]
    if recipe.model.family != "nocrek":
        return KeySpec("examples"), width - BOX_VALUES * spec.has_boxes
    if recipe.model.keys:
        return KeySpec("bert", anchored(recipe.model.keys)), config_of(recipe.model.keys)["hidden_size"]
    if spec.has_boxes:
        raise NocrekError(f"{train.folder}: features of {spec} need keys from BERT; set model.keys, as `paper` does")
    return KeySpec(), width


def _for_training(knowledge: Snapshot, recipe: Recipe, train: Split) -> Snapshot:
    leak_filter = LeakFilter(train.manifest.held_out)
    has_text = (knowledge.names.any(-1) | knowledge.definitions.any(-1)).tolist()
    wanted = {identity(entry.name) for entry, usable in zip(knowledge.entries, has_text, strict=True) if usable}
    if recipe.loss.only_tagged:
        wanted &= {identity(tag) for example in train.examples() for tag in example.tags or example.detected}
    allowed = knowledge.where(lambda entry: identity(entry.name) in wanted and not leak_filter.leaks(*entry.texts))
    if not allowed.entries:
        tagged = ", since loss.only_tagged asks for the classes of the split's tags" if recipe.loss.only_tagged else ""
        raise NocrekError(
            f"{recipe.knowledge or 'the default vocabulary'}: has no entries that training may use{tagged}"
        )
    return allowed
