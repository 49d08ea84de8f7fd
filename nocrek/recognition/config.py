"""The numbers that turn evidence into confidences. `benchmarks/names` measures them."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class RecognitionConfig:
    min_confidence: float = 0.55
    """The default bar for a name. It is above even odds, since a wrong name is worse than none."""
    candidate_confidence: float = 0.05
    """Below this, an entry is not even a candidate."""
    text_midpoint: float = 2.0
    """The score at which an entry that is found by its name or definition is as likely right as wrong."""
    text_slope: float = 0.6
    """In log-odds for each point of that score."""
    gate: float = 0.125
    """A photo gets a second look for an entry if one of its regions has this cosine with the entry's key."""
    thresholds: dict[str, float] = field(
        default_factory=lambda: {"animal": 0.535, "package": 0.68, "produce": 0.7, "object": 0.44, "class": 0.4}
    )
    """By family: the cosine with the examples at which a thing is as likely to be the entry as not."""
    agreement_share: float = 0.6
    """Examples that are more alike than usual raise the threshold by this share of the difference."""
    slope: float = 20.0
    """In log-odds for each unit of that cosine."""
    colour_weight: float = 10.0
    """The same for the cosine of the colour histograms."""
    print_weight: float = 14.0
    """The same for the correlation of the aligned prints."""
    blur_weight: float = 1.2
    """A small crop is blurred, and so less like any example. It gains these log-odds for each halving of its side."""

    @property
    def sure_confidence(self) -> float:
        """From this on, no other entry can even be a candidate for the same thing."""
        return 1 - self.candidate_confidence

    def text_confidence(self, points: float) -> float:
        """Estimate the probability that an entry which was found by its name or its definition is right."""
        return 0.5 + 0.5 * math.tanh(self.text_slope * (points - self.text_midpoint) / 2)


CONFIG = RecognitionConfig()
