"""The numbers that tune recognition, in the order of its steps. `benchmarks/names` measures them."""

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
    size_weight: float = 0.75
    """In logits for each factor of e in an example's box. The larger box is more often the photo's subject."""
    example_margin: float = 1.5
    most_example_boxes: int = 3
    """An example's boxes are within that many logits of its best, and at most this many."""
    likeness_weight: float = 15.0
    """A photo's box scores the detector's logit for the kind, plus this much for looking like the examples."""
    least_score: float = 4.0
    margin: float = 3.5
    most_boxes: int = 48
    """A photo's boxes have at least that score, are within that margin of its best, and are at most this many."""
    first_crops: int = 3
    crops_per_name: int = 2
    """A photo gets that many crops, and this many more for each name that is found, as on a shelf."""

    nearest_examples: int = 3
    """A thing is compared with this many examples, so that its front and its back may both be taught."""
    thresholds: dict[str, float] = field(
        default_factory=lambda: {"animal": 0.535, "package": 0.68, "produce": 0.7, "object": 0.44, "class": 0.4}
    )
    """By family: the cosine with the examples at which a thing is as likely to be the entry as not."""
    agreement_share: float = 0.6
    """Examples that are more alike than usual raise the threshold by this share of the difference."""
    usual_agreement: float = 0.6
    agreement_range: tuple[float, float] = (0.45, 0.8)
    """How alike examples usually are, and the most that counts: near copies must not ask for another copy."""
    slope: float = 20.0
    """In log-odds for each unit of that cosine."""
    colour_weight: float = 10.0
    usual_colours: float = 0.9
    """The same for the cosine of the colour histograms, counted from what is usual for photos of one thing."""
    print_weight: float = 14.0
    usual_print: float = 0.68
    """The same for the correlation of the aligned prints."""
    blur_weight: float = 1.2
    """A small crop is blurred, and so less like any example. It gains these log-odds for each halving of its side."""
    most_rivals: int = 6
    rivalry: float = 2.0
    """That many entries compete for a crop. A lead is multiplied by this, since it is surer than a score."""

    @property
    def sure_confidence(self) -> float:
        """From this on, no other entry can even be a candidate for the same thing."""
        return 1 - self.candidate_confidence

    def text_confidence(self, points: float) -> float:
        """Estimate the probability that an entry which was found by its name or its definition is right."""
        return 0.5 + 0.5 * math.tanh(self.text_slope * (points - self.text_midpoint) / 2)


CONFIG = RecognitionConfig()
