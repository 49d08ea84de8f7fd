"""How each family of models is trained: its keys, the entries that it learns from, its network and its objective."""

from typing import Protocol

import torch
from torch import Tensor, nn

from nocrek.captioning.families import Family
from nocrek.captioning.nocrek import NocRekFamily
from nocrek.captioning.updown import UpDownFamily
from nocrek.common.hub import config_of
from nocrek.data.held_out import LeakFilter
from nocrek.data.shards import Split
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import folded
from nocrek.models.bundle import Model
from nocrek.models.nocrek import NocRek
from nocrek.models.updown import UpDown
from nocrek.training.initial import initial_network, initial_updown, with_words
from nocrek.training.input.statistics import Statistics
from nocrek.training.objectives.nocrek import Objective
from nocrek.training.objectives.vis2w import UpDownObjective
from nocrek.training.recipe import LossConfig, Recipe
from nocrek.vision.extractors import open_extractor
from nocrek.vision.spec import BOX_VALUES, KeySpec, anchored
from nocrek.vocabulary.building import build_segment
from nocrek.vocabulary.embedding import EmbeddedEntries
from nocrek.vocabulary.scorers import scorer_for


class TrainableFamily(Family, Protocol):
    has_stage_two: bool

    def keys(self, recipe: Recipe, train: Split) -> tuple[KeySpec, int]:
        """Choose a new model's kind of keys, and return it with their width."""

    def training_entries(self, knowledge: EmbeddedEntries, recipe: Recipe, train: Split) -> EmbeddedEntries:
        """Choose the entries that training may see."""

    def network(self, recipe: Recipe, found: Statistics, train: Split) -> NocRek | UpDown:
        """Make the network that training starts from."""

    def with_words(self, model: Model, recipe: Recipe, found: Statistics) -> Model:
        """Make the model that fine-tuning starts from: a trained one, with the words of the new captions added."""

    def objective(
        self, model: Model, entries: EmbeddedEntries, example_photos: Tensor, loss: LossConfig, device: torch.device
    ) -> nn.Module:
        """Make stage 1's module, which takes examples and a seed, and returns losses by name."""


def _feature_width(train: Split) -> int:
    return next(train.examples()).regions.shape[1] - BOX_VALUES * train.manifest.extractor.has_boxes


class TrainableNocRek(NocRekFamily):
    has_stage_two = True

    def keys(self, recipe: Recipe, train: Split) -> tuple[KeySpec, int]:
        if recipe.model.keys:
            keys = KeySpec("mapped" if recipe.model.key_map else "bert", anchored(recipe.model.keys))
            return keys, config_of(recipe.model.keys)["hidden_size"]
        spec = train.manifest.extractor
        if not open_extractor(spec, torch.device("cpu")).reads_text:
            raise NocrekError(
                f"{train.folder}: features of {spec} need keys from BERT; set model.keys, as `paper` does"
            )
        return KeySpec(), _feature_width(train)

    def training_entries(self, knowledge: EmbeddedEntries, recipe: Recipe, train: Split) -> EmbeddedEntries:
        leak_filter = LeakFilter(train.manifest.held_out)
        has_text = (knowledge.names.any(-1) | knowledge.definitions.any(-1)).tolist()
        wanted = {folded(entry.name) for entry, usable in zip(knowledge.entries, has_text, strict=True) if usable}
        if recipe.loss.only_tagged:
            wanted &= {folded(tag) for example in train.examples() for tag in example.tags or example.detected}
        allowed = knowledge.where(lambda entry: folded(entry.name) in wanted and not leak_filter.leaks(*entry.texts))
        if not allowed.entries:
            tagged = (
                ", since loss.only_tagged asks for the classes of the split's tags" if recipe.loss.only_tagged else ""
            )
            raise NocrekError(
                f"{recipe.knowledge or 'the default vocabulary'}: has no entries that training may use{tagged}"
            )
        return allowed

    def network(self, recipe: Recipe, found: Statistics, train: Split) -> NocRek:
        return initial_network(recipe, found, train.manifest.extractor)

    def with_words(self, model: Model, recipe: Recipe, found: Statistics) -> Model:
        return with_words(model, recipe, found)

    def objective(
        self, model: Model, entries: EmbeddedEntries, example_photos: Tensor, loss: LossConfig, device: torch.device
    ) -> Objective:
        segment = build_segment(entries, model, device)
        vectors = entries.names.to(device), entries.definitions.to(device), example_photos.to(device)
        tokens = scorer_for(model.settings.keys).training_tokens(model, vectors, segment.keys)
        return Objective(model, segment, tokens, loss)


class TrainableUpDown(UpDownFamily):
    has_stage_two = False

    def keys(self, recipe: Recipe, train: Split) -> tuple[KeySpec, int]:
        return KeySpec("examples"), _feature_width(train)

    def training_entries(self, knowledge: EmbeddedEntries, recipe: Recipe, train: Split) -> EmbeddedEntries:
        """None: its known classes come from the split's boxes."""
        return knowledge.where(lambda entry: False)

    def network(self, recipe: Recipe, found: Statistics, train: Split) -> UpDown:
        return initial_updown(recipe, found, train)

    def with_words(self, model: Model, recipe: Recipe, found: Statistics) -> Model:
        raise NocrekError(f"{recipe.start}: fine-tuning is for NOC-REK, and this is an {self.title} model")

    def objective(
        self, model: Model, entries: EmbeddedEntries, example_photos: Tensor, loss: LossConfig, device: torch.device
    ) -> UpDownObjective:
        return UpDownObjective(model, loss, device)


FAMILIES: dict[str, TrainableFamily] = {
    "nocrek": TrainableNocRek(),
    "updown": TrainableUpDown(),
    "vis2w": TrainableUpDown(),
}
"""By a recipe's `model.family`, or the `family` of a network's config."""
