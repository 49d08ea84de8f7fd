"""The families of models, as captioning sees them. `training/families.py` adds how each is trained."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from nocrek.captioning import nocrek, updown
from nocrek.captioning.caption import Caption
from nocrek.captioning.constraints import Constraints
from nocrek.models.bundle import Model


class Family(Protocol):
    title: str
    """Its name in messages."""
    takes_tags: bool
    """Whether it is told what a photo holds. If not, it retrieves its own words."""

    def generate(
        self, model: Model, regions: Tensor, tags: Sequence[Sequence[str]], constraints: Constraints
    ) -> list[Caption]:
        """Caption regions (photos, regions, width), which are in fp32 on the model's device."""


class NocRekFamily:
    title = "NOC-REK"
    takes_tags = False

    def generate(
        self, model: Model, regions: Tensor, tags: Sequence[Sequence[str]], constraints: Constraints
    ) -> list[Caption]:
        return nocrek.generate(model, regions, constraints)


class UpDownFamily:
    title = "UpDown"
    takes_tags = True

    def generate(
        self, model: Model, regions: Tensor, tags: Sequence[Sequence[str]], constraints: Constraints
    ) -> list[Caption]:
        return updown.generate(model, regions, tags, constraints)


_FAMILIES: dict[str, Family] = {"nocrek": NocRekFamily(), "updown": UpDownFamily()}


def family_of(model: Model) -> Family:
    return _FAMILIES[model.settings.network.family]
