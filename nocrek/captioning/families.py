"""The families of models, as captioning sees them. `training/families.py` adds how each is trained."""

from collections.abc import Sequence
from typing import Protocol

from nocrek.captioning.nocrek import NocRekFamily
from nocrek.captioning.plan import Batch, Draft, Plan
from nocrek.captioning.pretrained import PretrainedFamily
from nocrek.captioning.updown import UpDownFamily
from nocrek.errors import NocrekError
from nocrek.models.bundle import Model


class Family(Protocol):
    """Plans and writes captions."""

    title: str
    """Its name in messages."""
    takes_tags: bool
    """Whether it is told what a photo holds. If not, it retrieves its own words."""

    def plan(self, batch: Batch) -> list[Plan]:
        """Choose the entries that each photo's caption may and must say."""

    def write(self, batch: Batch, plans: Sequence[Plan]) -> Sequence[Draft | NocrekError]:
        """Write a sentence for each photo that keeps to its plan, or give the reason why it has none."""


_FAMILIES: dict[str, Family] = {"nocrek": NocRekFamily(), "updown": UpDownFamily()}


def family_of(model: Model) -> Family:
    return PretrainedFamily() if model.writer else _FAMILIES[model.settings.network.family]
