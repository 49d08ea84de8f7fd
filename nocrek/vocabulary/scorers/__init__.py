"""The kinds of keys that a model can use, each with its own way of scoring them."""

from nocrek.vision.spec import KeySpec
from nocrek.vocabulary.scorers.bert import BertKeys
from nocrek.vocabulary.scorers.examples import ExampleKeys
from nocrek.vocabulary.scorers.mapped import MappedKeys
from nocrek.vocabulary.scorers.protocol import KeyScorer
from nocrek.vocabulary.scorers.siglip import SiglipKeys

_SCORERS: dict[str, KeyScorer] = {
    "siglip": SiglipKeys(),
    "bert": BertKeys(),
    "mapped": MappedKeys(),
    "examples": ExampleKeys(),
}


def scorer_for(spec: KeySpec) -> KeyScorer:
    return _SCORERS[spec.kind]
