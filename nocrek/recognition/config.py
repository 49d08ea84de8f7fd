"""The numbers that tune recognition. `benchmarks/names.py` measures them."""

import math
from dataclasses import dataclass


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

    def text_confidence(self, points: float) -> float:
        """Estimate the probability that an entry which was found by its name or its definition is right."""
        return 0.5 + 0.5 * math.tanh(self.text_slope * (points - self.text_midpoint) / 2)


CONFIG = RecognitionConfig()
