"""The request and the reply of POST /v1/captions, as OpenAPI shows them."""

from pydantic import BaseModel, ConfigDict, Field


class CaptionFields(BaseModel):
    model_config = ConfigDict(extra="forbid")
    require: list[str] = Field([], description="Words that must be said; at most 3.")
    forbid: list[str] = Field([], description="Words that must not be said; at most 200.")
    vocabulary: list[str] = Field([], description="If given, only these entries are retrieved; at most 1,000.")
    tag: list[str] = Field([], description="For vis2w models: the things in the photo, once for each instance.")
    force: bool = Field(True, description="Whether a well-fitting new word is forced.")


class Retrieved(BaseModel):
    name: str
    score: float


class CaptionReply(BaseModel):
    image: str | None = Field(description="The uploaded file's name.")
    caption: str
    retrieved: list[Retrieved]
    forced: list[str] = Field(description="The required words, and the new word that was forced.")
    met: list[str] = Field(description="Those of the forced words that the caption holds.")
    knowledge_version: int
    model: str
