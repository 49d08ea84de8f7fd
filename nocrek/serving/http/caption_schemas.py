"""The request and the reply of POST /v1/captions, as OpenAPI shows them."""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from nocrek.captioning.caption import Caption


class CaptionFields(BaseModel):
    model_config = ConfigDict(extra="forbid")
    require: list[str] = Field([], description="Words that must be said; at most 3.")
    forbid: list[str] = Field([], description="Words that must not be said; at most 200.")
    vocabulary: list[str] = Field([], description="If given, only these entries are retrieved; at most 1,000.")
    tag: list[str] = Field([], description="For vis2w models: the things in the photo, once for each instance.")
    force: bool = Field(True, description="Whether a well-fitting new word is forced.")
    min_confidence: float | None = Field(
        None, ge=0, le=1, description="How sure a name must be. Higher gives fewer wrong names, and misses more."
    )
    alternatives: int = Field(0, description="How many of the best different captions are listed; at most 10.")


@dataclass(frozen=True, kw_only=True)
class CaptionReply(Caption):
    __pydantic_config__: ClassVar = ConfigDict(use_attribute_docstrings=True)

    image: str | None
    """The uploaded file's name."""
    met: list[str]
    """Those of the forced words that the caption holds."""
    model: str
    """A digest of the model's files."""
