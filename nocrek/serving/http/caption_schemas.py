"""The request and the reply of POST /v1/captions, as OpenAPI shows them."""

from pydantic import BaseModel, ConfigDict, Field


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


class Retrieved(BaseModel):
    name: str
    score: float


class Mention(BaseModel):
    name: str
    id: str = Field(description="The entry's own, or empty.")
    start: int = Field(description="In the caption, in Unicode code points.")
    end: int
    confidence: float = Field(description="The estimated probability that the name is right.")


class Candidate(BaseModel):
    name: str
    id: str
    kind: str
    confidence: float


class Alternative(BaseModel):
    caption: str
    score: float = Field(description="The log-probability, adjusted for length.")


class CaptionReply(BaseModel):
    image: str | None = Field(description="The uploaded file's name.")
    caption: str
    retrieved: list[Retrieved]
    forced: list[str] = Field(description="The required words, then the names, kinds and new words that were forced.")
    met: list[str] = Field(description="Those of the forced words that the caption holds.")
    mentions: list[Mention] = Field(description="Your own entries in the caption.")
    candidates: list[Candidate] = Field(description="Entries that may be in the photo, but were too unsure to name.")
    alternatives: list[Alternative] = Field(description="On request: the best different captions, from this one on.")
    knowledge_version: int
    model: str
