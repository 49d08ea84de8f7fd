"""An entry's kind: the common noun whose place it takes in a sentence."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from nocrek.knowledge.files import default_entries
from nocrek.models.bundle import Model
from nocrek.vision.spec import ExtractorSpec
from nocrek.vocabulary.appearance import Appearance
from nocrek.vocabulary.embedding import default_encoder, embed_entries
from nocrek.vocabulary.naming import is_name
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.vocabulary import Part, Vocabulary

_MOST_ALIASES = 4
_ALIAS_POINTS = 0.0


class Kind(NamedTuple):
    noun: Segment | None
    """The kind as a segment of one row. None if it is neither given nor inferred, or if the model can't read it."""
    name: str
    aliases: tuple[str, ...]
    """What else the thing might be called. A caption that names it does not say these."""


# For each network that is loaded, the default vocabulary as its model sees it.
_DEFAULT_NOUNS: WeakKeyDictionary[torch.nn.Module, Vocabulary] = WeakKeyDictionary()


def _common_nouns(model: Model, vocabulary: Vocabulary, device: torch.device) -> Vocabulary:
    """Choose the words among which a kind is inferred: the default vocabulary's, if their keys ship for this model."""
    if model.settings.extractor.space != ExtractorSpec().space:
        return vocabulary
    if model.network not in _DEFAULT_NOUNS:
        embedded = embed_entries(default_entries(), default_encoder(torch.device("cpu")))
        _DEFAULT_NOUNS[model.network] = Vocabulary(0, (Part(Segment.build(embedded, model, device)),))
    return _DEFAULT_NOUNS[model.network]


@torch.no_grad()
def _describing(appearance: Appearance, model: Model, vocabulary: Vocabulary) -> list[tuple[Segment, float]]:
    """List the common nouns that suit the example photos best, each as a segment of one row, with its mean score."""
    device = next(model.network.parameters()).device
    nouns, scorer = _common_nouns(model, vocabulary, device), scorer_for(model.settings.keys)
    regions = appearance.views.to(device, torch.float32)[:, None].expand(-1, model.settings.extractor.regions, -1)
    features = model.network.region_features(regions)
    scores = nouns.columns(lambda segment: scorer.score(model, regions, features, segment.text_keys).mean(0))
    best = [(*nouns.locate(row), points) for row, points in nouns.best(scores[None], 2 * _MOST_ALIASES)[0]]
    plain = [(segment.only([row]), points) for segment, row, points in best if not is_name(segment.entries[row])]
    return plain[:_MOST_ALIASES]


def kind_of(model: Model, vocabulary: Vocabulary, row: int) -> Kind:
    """Return the kind that the entry gives, or else the one that its photos suggest."""
    segment, own = vocabulary.locate(row)
    given, appearance = segment.entries[own].kind, segment.appearances.get(own)
    nouns = _describing(appearance, model, vocabulary) if appearance else []
    aliases = tuple(noun.entries[0].name for noun, points in nouns if points > _ALIAS_POINTS)
    if given or not nouns:
        return Kind(segment.kinds.get(given), given, aliases)
    return Kind(nouns[0][0], nouns[0][0].entries[0].name, aliases)
