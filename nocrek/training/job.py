"""Checks a recipe against its data, and makes everything that the workers start from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from nocrek.common.hardware import pick_device
from nocrek.common.storage import Location
from nocrek.data.feature_check import unlike_features, unlike_model
from nocrek.data.shards import Split
from nocrek.data.texts import is_text, text_spec
from nocrek.errors import NocrekError
from nocrek.evaluation.cider import CiderD
from nocrek.knowledge.entry import digest
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model, ModelSettings
from nocrek.training.families import FAMILIES
from nocrek.training.grounding import adapted, fit_grounding
from nocrek.training.input.caption_length import cut_captions
from nocrek.training.input.order import Order
from nocrek.training.input.statistics import collect_statistics
from nocrek.training.input.text_regions import RegionMap, fit_region_map
from nocrek.training.objectives.nocrek import Objective
from nocrek.training.objectives.scst import SelfCritical, reward_scorer
from nocrek.training.recipe import Recipe
from nocrek.vision.extractors import open_extractor
from nocrek.vision.precision import asked_precision
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import anchored
from nocrek.vocabulary.embedding import EmbeddedEntries
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.sync import read_knowledge

_STORAGE_PATIENCE_SECONDS = 600
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 10, 500  # CIDEr weighs words by how few photos have them, so it needs some.


@dataclass(frozen=True)
class Job:
    """Everything that a training run needs, as the driver sends it to each worker."""

    recipe: Recipe
    output: Location
    train: Split
    val: Split | None
    model: Model
    training_knowledge: EmbeddedEntries
    """The entries that training may use."""
    knowledge: EmbeddedEntries
    """All entries, the held-out ones too. Validation uses these."""
    example_photos: Tensor
    """(entries, width): for each training entry, the mean of a few photos whose captions name it."""
    scorer: CiderD | None = None
    """Computes stage 2's reward, if that is CIDEr-D."""
    self_critical: bool = False
    texts: Split | None = None
    """Captions without photos."""
    region_map: RegionMap | None = None
    """Makes up regions for those."""
    before: Model | None = None
    """The model of a fine-tune as it was loaded, without the new words."""

    @property
    def splits(self) -> list[Split]:
        """The splits that are trained on, the photos first."""
        return [self.train, self.texts] if self.texts else [self.train]

    @property
    def outputs(self) -> list[Location]:
        """The output folder of each stage."""
        both = self.recipe.scst.epochs and not self.recipe.skips_stage_one
        return [self.output / "stage1", self.output] if both else [self.output]

    @property
    def keeps_best(self) -> bool:
        """Whether this stage exports its best epoch, and not its last. A fine-tune soon overfits."""
        return self.recipe.finetune and self.val is not None and not self.self_critical

    def stages(self) -> Iterator["Job"]:
        """Yield a job for each stage. A stage must have exported its model before the next is asked for."""
        if not self.recipe.skips_stage_one:
            yield replace(self, output=self.outputs[0])
        if self.recipe.scst.epochs:
            yield self.stage_two(self.model if self.recipe.skips_stage_one else Model.read(self.outputs[0] / "model"))

    def stage_two(self, model: Model) -> "Job":
        """Make the job that trains `model` self-critically."""
        recipe = self.recipe
        scorer = (self.scorer or reward_scorer(*self.splits)) if recipe.scst.reward == "cider" else None
        settings = replace(model.settings, retrieval=recipe.retrieval, decoding=recipe.decoding)
        model = replace(model, settings=settings)
        return replace(self, recipe=recipe.for_stage_two(), model=model, scorer=scorer, self_critical=True)

    def objective(self, device: torch.device) -> torch.nn.Module:
        """Make the module that takes a micro-batch and returns this stage's losses."""
        family = FAMILIES[self.model.settings.network.family]
        first = family.objective(self.model, self.training_knowledge, self.example_photos, self.recipe.loss, device)
        if not self.self_critical:
            return first
        if self.scorer:
            return SelfCritical(cast(Objective, first), self.scorer, self.recipe.scst)
        encoder = cast(Siglip, open_extractor(self.model.settings.extractor, device, asked_precision("auto")))
        return SelfCritical(cast(Objective, first), encoder.texts, self.recipe.scst)

    @property
    def order(self) -> Order:
        optim, text = self.recipe.optim, self.recipe.text
        whole = len(self.train) / (1 - text.share if self.texts else 1)
        steps = math.ceil(min(whole, optim.epoch_photos or math.inf) / optim.batch_size)
        sizes = [len(rows) for split in self.splits for rows in split.rows.values()]
        text_shards = len(sizes) - len(self.train.rows)
        return Order(sizes, optim.batch_size, steps, self.recipe.seed, text_shards, text.shares(optim.epochs))

    @property
    def inputs(self) -> str:
        """A digest of the shards, words and entries, by which a resumed run notices that they have changed."""
        entries = sorted((*entry.texts, *entry.photos) for entry in self.training_knowledge.entries)
        return digest(repr((*(split.manifest.shards for split in self.splits), self.model.lexicon.words, entries)))


def _patient(uri: str) -> Location:
    """Open an address whose reads and writes wait out an outage of S3."""
    return replace(Location.parse(uri), patience=_STORAGE_PATIENCE_SECONDS)


def _open_splits(recipe: Recipe, say: Callable[[str], None]) -> tuple[Split, Split | None]:
    root = _patient(recipe.data)
    train, val = Split.open(root, recipe.train_split), None
    if recipe.val_split and not (root / recipe.val_split).exists():
        if not recipe.val_share or recipe.val_split != Recipe.val_split:
            advice = "prepare it, or set val_split=null"
            raise NocrekError(f"{root}: has no split {recipe.val_split!r}; {advice}")
        if (count := min(round(recipe.val_share * len(train)), _MOST_HELD_OUT)) < _FEWEST_HELD_OUT:
            say(f"There is no validation, since val_share would hold out fewer than {_FEWEST_HELD_OUT} photos")
        else:
            # Not by the run's seed, so that runs and trials compare on the same photos.
            held = np.random.default_rng(0).permutation(len(train)) < count
            train, val = train.where(~held), train.where(held)
            say(f"{count} photos are held out for validation")
    elif recipe.val_split:
        val = Split.open(root, recipe.val_split)
        for _ in val.shards():  # A damaged shard should stop the run now, not after the first epoch.
            pass
    spec = train.manifest.extractor
    if is_text(spec):
        raise NocrekError(f"{train.folder}: holds captions alone; give it as text.split, beside a split of photos")
    if recipe.extractor and anchored(recipe.extractor) != spec.checkpoint:
        raise NocrekError(
            f"{train.folder}: these features come from {spec}, but the recipe's extractor is {recipe.extractor}"
        )
    if val:
        spec.require(val.manifest.extractor, val.folder)
    if recipe.scst.epochs and len(train) < recipe.scst.batch_size:
        raise NocrekError(f"{train.folder}: has {len(train)} photos, fewer than scst.batch_size")
    if not recipe.skips_stage_one and len(train) < recipe.optim.batch_size:
        raise NocrekError(f"{train.folder}: has {len(train)} photos, fewer than optim.batch_size")
    return train, val


def _open_texts(recipe: Recipe, train: Split) -> Split | None:
    if not recipe.text.split:
        return None
    wanted, texts = text_spec(train.manifest.extractor), Split.open(_patient(recipe.data), recipe.text.split)
    if not is_text(texts.manifest.extractor):
        raise NocrekError(f"{texts.folder}: holds photos, and text.split needs a split from `prepare --text-only`")
    wanted.require(texts.manifest.extractor, texts.folder)
    return texts


def recipe_device(recipe: Recipe) -> torch.device:
    """The device for the work that comes before training, such as embedding the knowledge."""
    return pick_device("cpu" if recipe.device == "cpu" else None)


def make_job(recipe: Recipe, say: Callable[[str], None]) -> Job:
    """Open and check the recipe's data, and build the model to start from. `say` gets summaries and warnings."""
    output = _patient(recipe.output)
    train, val = _open_splits(recipe, say)
    spec, held_out, texts = train.manifest.extractor, train.manifest.held_out, _open_texts(recipe, train)
    splits = [train, texts] if texts else [train]
    store = EntryTable(recipe.knowledge) if recipe.knowledge else None
    output.nearest_existing().check_writable()
    before = model = Model.load(recipe.start) if recipe.continues else None
    family = FAMILIES[model.settings.network.family if model else recipe.model.family]
    if recipe.scst.epochs and not family.has_stage_two:
        raise NocrekError(
            f"{recipe.start or 'model.family'}: stage 2 is NOC-REK's, and this is an {family.title} model"
        )
    if model:
        model.settings.extractor.require(spec, train.folder)
    unlike = unlike_features(val, train) if val else None
    if unlike := unlike or (unlike_model(train, model.calibration.photo_mean) if model else None):
        say(f"Warning: {unlike}")
    keys, width = model.settings.encoding[1:] if model else family.keys(recipe, train)
    encoder = Encoder(spec, keys, width, recipe_device(recipe))
    if recipe.scst.epochs and recipe.scst.reward == "encoder" and not encoder.extractor.reads_text:
        raise NocrekError(f"{train.folder}: scst.reward=encoder needs SigLIP's features, and these come from {spec}")
    knowledge = read_knowledge(store, encoder)
    allowed = family.training_entries(knowledge, recipe, train)
    found = collect_statistics(train, allowed, keys, recipe.model.min_word_count, recipe.seed, texts)
    if model is None:
        network = family.network(recipe, found, train)
        settings = ModelSettings(spec, network.config, recipe.retrieval, recipe.decoding, held_out, keys)
        model = Model(settings, found.lexicon, found.calibration, network)
        if recipe.model.grounding:
            model = replace(model, grounding=fit_grounding(train, texts, found.lexicon, allowed.entries, recipe.seed))
    elif recipe.finetune:
        grounding, model = model.grounding, family.with_words(model, recipe, found)
        grounding = grounding and adapted(grounding, train, model.lexicon, allowed.entries, recipe.seed)
        model = replace(model, grounding=grounding)
    entries = f"{len(allowed.entries)} of {len(knowledge.entries)} entries (the rest are held out or not needed)"
    amounts = f"{len(train)} photos" + (f", {len(texts)} texts" if texts else "")
    say(f"{amounts}, {len(model.lexicon.words)} words" + (f", {entries}" if allowed.entries else ""))
    # Stage 2 reads references whole.
    if not recipe.skips_stage_one and (cut := cut_captions(splits, model.settings)):
        say(f"Warning: {cut}")
    scorer = reward_scorer(*splits) if recipe.scst.epochs and recipe.scst.reward == "cider" else None
    job = Job(recipe, output, train, val, model, allowed, knowledge, found.example_photos, scorer, before=before)
    if not texts:
        return job
    say("Fitting the map from captions to regions")
    return replace(job, texts=texts, region_map=fit_region_map(texts, train, encoder.extractor, recipe.seed))
