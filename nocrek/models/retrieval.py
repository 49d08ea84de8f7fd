"""Scoring entries against photos, on one scale for names and definitions.

A score is in points: 100 × a cosine, less what that photo scores with the training vocabulary anyway,
plus an offset of the entry. It does not depend on which other entries there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import normalize

POINTS = 100.0
MAX_ANCHORS = 1024
_LEVEL_ANCHORS = 20
_SCORED_AT_ONCE = 2048  # keys; so that their cosines stay in the CPU's cache
_CROWD_SHARE, _GENERAL_SHARE = 0.01, 0.05
_ZIPF_RANGE = (2.5, 4.5)
_AGREEMENT_RANGE = (0.15, 0.25)
_FITTING_POINTS = 2.0
NEUTRAL_LOG_PROBABILITY = -3.0


@dataclass(frozen=True)
class RetrievalConfig:
    top_k: int = 5
    """Entries in the prefix."""
    rarity_penalty: float = 2.0
    """Points for each factor of ten by which a name is rarer in English: "couch" should beat "loveseat"."""
    compound_penalty: float = 4.0
    """Points for a new name whose last word the model knows: it can say "knife", so "kitchen knife" adds little."""
    generality_penalty: float = 1.5
    """The part of a new name's score on similar training photos that is taken off: nobody called those "mammal"."""
    crowding_penalty: float = 0.5
    """The part of a definition's score on the most similar training photos that is taken off."""
    definition_offset: float = -0.5
    """Added to an entry that is known by its definition alone; with a key map, to every new entry."""
    learned_weight: float = 1.0
    """The weight of step 1's log-probability, for words that training taught. 0 is frozen retrieval."""
    learned_weight_new: float = 0.7
    """The same for all other words."""

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= 50:
            raise ValueError("top_k must be between 1 and 50")


def _present(vectors: Tensor) -> Tensor:
    """Mark the vectors that are not all zeros. `Tensor.any` takes ten times as long."""
    return cast(Tensor, vectors.norm(dim=-1) > 0)


def _pooled(cosines: Tensor) -> Tensor:
    """Pool cosines (photos, regions, keys) to (photos, keys): half the whole photo's, half the best region's."""
    return (cosines[:, 0] + cosines.amax(1)) / 2


@dataclass(frozen=True)
class Calibration:
    """Statistics of the training photos and the training vocabulary."""

    anchors: Tensor
    """(n, width) name keys."""
    definition_mean: Tensor
    background: Tensor
    """(n, width) centres of clusters of photos."""
    photo_mean: Tensor

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device) -> "Calibration":
        if all((part.device, part.dtype) == (device, torch.float32) for part in self.tensors().values()):
            return self  # With what it has cached.
        return type(self)(**{name: tensor.to(device, torch.float32) for name, tensor in self.tensors().items()})

    def level(self, regions: Tensor) -> Tensor:
        """Return each photo's level (photos, 1): its mean cosine with the anchors that suit it best."""
        best = _pooled(regions @ self.anchors.T).topk(min(_LEVEL_ANCHORS, len(self.anchors)))
        return best.values.mean(1, keepdim=True)

    def text_points(self, regions: Tensor, keys: Tensor) -> Tensor:
        """Score text keys as (photos, keys), in points above each photo's level."""
        return POINTS * (_pooled(regions @ keys.T) - self.level(regions))

    @cached_property
    def _background_level(self) -> Tensor:
        return self.level(self.background[:, None]).T

    def background_points(self, keys: Tensor) -> Tensor:
        """Score text keys against the background, as (keys, background)."""
        return torch.addmm(self._background_level, keys, self.background.T, beta=-POINTS, alpha=POINTS)

    def centred(self, names: Tensor, definitions: Tensor, photos: Tensor) -> Tensor:
        """Centre the vectors of names, definitions and photos, and stack them as (3, entries, width). Zeros stay."""
        kinds = torch.stack([names, definitions, photos])
        means = torch.stack([self.anchors.mean(0), self.definition_mean, self.photo_mean])
        present = _present(kinds)[..., None]
        lengths = kinds.sub_(means[:, None]).norm(dim=-1, keepdim=True)
        return kinds.mul_(present / lengths.clamp(min=1e-12))


@dataclass(frozen=True)
class Keys:
    """Calibrated keys (entries, width), with offsets (entries,) that are -inf where there is no such key.

    `text` and `token` are in fp16, since they are nearly all the memory that a large vocabulary takes.
    """

    text: Tensor
    text_offset: Tensor
    has_photo: Tensor
    trust: Tensor
    """From 0 to 1: how far the text key stands for the name rather than the definition."""
    token: Tensor
    """What step 2 sees of the entry."""
    new: Tensor
    """Whether training did not teach this word in this sense."""

    @property
    def usable(self) -> Tensor:
        return self.text_offset.isfinite() | self.has_photo

    @classmethod
    def joined(cls, parts: Sequence["Keys"]) -> "Keys":
        return cls(**{item.name: torch.cat([getattr(part, item.name) for part in parts]) for item in fields(cls)})

    def to(self, device: torch.device) -> "Keys":
        return Keys(**{name: tensor.to(device) for name, tensor in vars(self).items()})

    def only(self, rows: list[int] | Tensor) -> "Keys":
        return Keys(**{name: tensor[rows] for name, tensor in vars(self).items()})


def _crowding(points: Tensor) -> tuple[Tensor, Tensor]:
    """Average each key's points (keys, background) over a small and a larger share of the photos that it suits best."""
    few, many = (max(1, round(share * points.shape[1])) for share in (_CROWD_SHARE, _GENERAL_SHARE))
    best = points.topk(many).values
    return best[:, :few].mean(1), best.mean(1)


def name_prior(name_facts: Tensor, config: RetrievalConfig) -> Tensor:
    """Return the points (entries,) that a name loses for being rare, or a new compound of a known word."""
    zipf, known_head, seen = name_facts
    rarity = zipf.clamp(*_ZIPF_RANGE) - _ZIPF_RANGE[1]
    return config.rarity_penalty * rarity - config.compound_penalty * known_head * (1 - seen)


def calibrate(
    vectors: tuple[Tensor, Tensor, Tensor], name_facts: Tensor, calibration: Calibration, config: RetrievalConfig
) -> Keys:
    """Make keys from the vectors of names, definitions and photos.

    `name_facts` is (3, entries): the name's Zipf frequency, whether training captions hold its last word,
    and whether they hold all of it.
    """
    names, definitions, photos = vectors
    seen = name_facts[2]
    has_definition, has_photos = _present(definitions), _present(photos)
    centred = calibration.centred(names, definitions, photos)

    # To the encoder "ZX-104" is a motorcycle. A name counts only as far as it agrees with the rest of its entry.
    low, high = _AGREEMENT_RANGE
    trust = (((centred[0] * centred[1]).sum(-1) - low) / (high - low)).clamp(0, 1)
    fits_photos = _present(names)
    examples = normalize(photos[has_photos], dim=-1)[:, None]
    fits_photos[has_photos] = calibration.text_points(examples, names[has_photos]).diagonal() > _FITTING_POINTS
    trust = torch.where(has_definition, trust, fits_photos.float())

    name_share = torch.where(has_definition, trust, 1.0)[:, None]
    text = normalize(torch.lerp(definitions, names, name_share), dim=-1)
    by_name = name_prior(name_facts, config)
    crowding, generality = _crowding(calibration.background_points(text))
    by_name -= config.generality_penalty * (1 - seen) * generality.clamp(min=0)
    by_definition = config.definition_offset - config.crowding_penalty * crowding
    text_offset = torch.lerp(by_definition, by_name, trust)
    has_text = has_definition | fits_photos

    token = normalize(torch.lerp(centred[1], centred[0], name_share), dim=-1)
    token[~has_text] = centred[2][~has_text]
    return Keys(
        text=text.half(),
        text_offset=text_offset.masked_fill(~has_text, -torch.inf),
        has_photo=has_photos,
        trust=trust,
        token=token.half(),
        new=(seen == 0) | (trust < 0.5) | has_photos,
    )


def region_logits(features: Tensor, keys: Tensor, no_object: Tensor) -> Tensor:
    """Return logits (photos, regions, keys + 1). "No object" is last: a learned vector, since zero has no cosine."""
    return POINTS * features @ torch.cat([keys.float(), normalize(no_object.float(), dim=0)[None]]).T


def score_entries(
    regions: Tensor, features: Tensor, no_object: Tensor, keys: Keys, calibration: Calibration, config: RetrievalConfig
) -> Tensor:
    """Score entries as (photos, entries), from the frozen regions and step 1's features of them."""
    total = region_logits(features, calibration.anchors, no_object).logsumexp(-1, keepdim=True)
    both, level = torch.cat([regions, POINTS * features], 1), calibration.level(regions)
    frozen, learned = [], []
    for text in keys.text.split(_SCORED_AT_ONCE):
        cosines, logits = (both @ text.float().T).chunk(2, 1)  # Each (photos, regions, keys).
        frozen.append(POINTS * (_pooled(cosines) - level))
        learned.append((logits - total).logsumexp(1).clamp(max=0) - NEUTRAL_LOG_PROBABILITY)
    # Step 1 was trained against names, so it has no say about a bare definition.
    weight = keys.trust * torch.where(keys.new, config.learned_weight_new, config.learned_weight)
    return torch.cat(frozen, 1) + keys.text_offset + weight * torch.cat(learned, 1)
