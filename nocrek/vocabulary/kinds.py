"""An entry's kind: the common noun whose place it takes in a sentence. It is given, or inferred from the photos."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nocrek.knowledge.exchange.files import default_entries
from nocrek.models.bundle import Model
from nocrek.vision.spec import ExtractorSpec
from nocrek.vocabulary.embedding import default_encoder, embed_entries
from nocrek.vocabulary.scorers import scorer_for
from nocrek.vocabulary.segment import Segment
from nocrek.vocabulary.vocabulary import Vocabulary

_MOST_NOUNS = 5
# A further noun is another word for the thing if it scores nearly as well as the best, or is related and scores well.
# The others name the surroundings, which a caption may still say.
_NEAR_TIE, _RELATED_POINTS, _RELATED_COSINE = 1.0, 1.0, 0.3


class Kind(NamedTuple):
    noun: Segment | None
    """The kind as a segment of one row. None if it is neither given nor inferred, or if the model can't read it."""
    name: str
    aliases: tuple[str, ...]
    """What else the thing might be called. A caption that names it does not say these."""


# For each network that is loaded, the default vocabulary as its model sees it.
_DEFAULT_NOUNS: WeakKeyDictionary[torch.nn.Module, Segment] = WeakKeyDictionary()


def _default_nouns(model: Model) -> Segment:
    if model.network not in _DEFAULT_NOUNS:
        embedded = embed_entries(default_entries(), default_encoder(torch.device("cpu")))
        _DEFAULT_NOUNS[model.network] = Segment.build(embedded, model, torch.device("cpu"))
    return _DEFAULT_NOUNS[model.network]


@torch.no_grad()
def nouns_for(things: Tensor, model: Model) -> list[tuple[str, ...]]:
    """List the default vocabulary's words for each of the things (things, width), the best first.

    The words' keys ship for the default checkpoint only. With another, no word is found.
    """
    if model.settings.extractor.space != ExtractorSpec().space:
        return [()] * len(things)
    device, nouns = next(model.network.parameters()).device, _default_nouns(model)
    regions = normalize(things.to(device, torch.float32), dim=-1)[:, None].expand(
        -1, model.settings.extractor.regions, -1
    )
    features, keys = model.network.region_features(regions), nouns.to(device).keys
    points, rows = scorer_for(model.settings.keys).score(model, regions, features, keys).topk(_MOST_NOUNS)
    related = torch.linalg.vecdot(keys.token[rows].float(), keys.token[rows[:, :1]].float()) > _RELATED_COSINE
    kept = (points > points[:, :1] - _NEAR_TIE) | (related & (points > _RELATED_POINTS))
    return [tuple(nouns.entries[row].name for row in own[keep].tolist()) for own, keep in zip(rows, kept, strict=True)]


def kind_of(model: Model, vocabulary: Vocabulary, row: int) -> Kind:
    """Return the kind that the entry gives, or else the one that its photos suggest."""
    segment, own = vocabulary.locate(row)
    given, appearance = segment.entries[own].kind, segment.appearances.get(own)
    words = appearance.nouns if appearance else ()
    if given or not words:
        return Kind(segment.kinds.get(given), given, words)
    nouns = _default_nouns(model)
    return Kind(nouns.only([nouns.by_identity[words[0]]]), words[0], words)
