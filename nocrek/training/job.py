"""Checks a recipe against its data, and makes everything that the workers start from."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from nocrek.captioner import read_knowledge
from nocrek.data.held_out import LeakFilter
from nocrek.data.shards import Split
from nocrek.errors import NocrekError
from nocrek.hardware import pick_device
from nocrek.knowledge.keys import Snapshot
from nocrek.knowledge.store import KnowledgeStore
from nocrek.models.bundle import Model, ModelSettings
from nocrek.storage import Location
from nocrek.training.initial import initial_network, load_bert
from nocrek.training.recipe import Recipe
from nocrek.training.survey import survey
from nocrek.vision.siglip import Siglip
from nocrek.vision.spec import ExtractorSpec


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

    @property
    def steps_per_epoch(self) -> int:
        return len(self.train) // self.recipe.optim.batch_size


def _open_splits(recipe: Recipe, spec: ExtractorSpec) -> tuple[Split, Split | None]:
    root = Location.parse(recipe.data)
    train, val = Split.open(root, recipe.train_split), None
    if recipe.val_split:
        if not (root / recipe.val_split).exists():
            raise NocrekError(f"{root}: has no split {recipe.val_split!r}; prepare it, or set val_split=null")
        val = Split.open(root, recipe.val_split)
        for _ in val.shards():  # A damaged shard should stop the run now, not after the first epoch.
            pass
    for split in filter(None, (train, val)):
        spec.require(split.manifest.extractor, split.folder)
    if len(train) < recipe.optim.batch_size:
        raise NocrekError(f"{train.folder}: has {len(train)} photos, fewer than optim.batch_size")
    return train, val


def make_job(recipe: Recipe, say: Callable[[str], None]) -> Job:
    for key in ("data", "output"):
        if not getattr(recipe, key):
            raise NocrekError(f"{key} is not set; add {key}=PATH, with a folder or an s3:// address")
    output = Location.parse(recipe.output)
    # Ray Train would silently resume a run whose folder it finds.
    if not output.is_vacant():
        raise NocrekError(f"{output}: already holds files; choose another output")
    spec = ExtractorSpec.named(recipe.extractor)
    train, val = _open_splits(recipe, spec)
    store = KnowledgeStore(recipe.knowledge) if recipe.knowledge else None
    output.check_writable()
    bert, tokenizer = load_bert(recipe)

    width = next(train.shards())[0].regions.shape[1]
    knowledge = read_knowledge(store, Siglip(spec, pick_device()), width)
    leak_filter = LeakFilter(train.manifest.held_out)
    allowed = knowledge.where(lambda entry: not leak_filter.leaks(*entry.texts))
    if not allowed.entries:
        raise NocrekError(f"{recipe.knowledge}: has no entries that training may use")
    found = survey(train, allowed, recipe.model.min_word_count, recipe.seed)
    say(
        f"{len(train)} photos, {len(found.lexicon.words)} words, {len(allowed.entries)} entries "
        f"({len(knowledge.entries) - len(allowed.entries)} more hold a held-out word and are left out)"
    )
    network = initial_network(recipe, found, spec.regions, bert, tokenizer)
    settings = ModelSettings(spec, network.config, recipe.retrieval, recipe.decoding, train.manifest.held_out)
    model = Model(settings, found.lexicon, found.calibration, network)
    return Job(recipe, output, train, val, model, allowed, knowledge, found.example_photos)
