"""How well a photo supports each word of the lexicon, whatever the sentence so far suggests."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import linear, logsigmoid

from nocrek.vision.regions import whole_photo
from nocrek.vision.spec import ExtractorSpec


def summary_of(regions: Tensor, spec: ExtractorSpec) -> Tensor:
    """Reduce regions (..., regions, width) to one vector for each photo. A grid's cells bring out small things."""
    whole = whole_photo(regions, spec)
    return whole if spec.has_boxes else (whole + regions.mean(-2)) / 2


@dataclass(frozen=True)
class Grounding:
    """A logistic regression for each word: would any of the people who describe this photo use it?"""

    weight: Tensor
    """(words, width)"""
    bias: Tensor
    """(words,)"""
    mean: Tensor
    """(width,): the training photos' mean summary."""
    things: Tensor
    """(words,): 1 for the last word of a taught entry's name, else 0."""

    def logits(self, summaries: Tensor) -> Tensor:
        weight, bias, mean = (tensor.to(summaries.device) for tensor in (self.weight, self.bias, self.mean))
        return linear(summaries - mean, weight, bias)

    def support(self, regions: Tensor, spec: ExtractorSpec) -> Tensor:
        """Return log-probabilities (photos, words)."""
        return logsigmoid(self.logits(summary_of(regions, spec)))
