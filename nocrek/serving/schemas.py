"""The bodies of requests and replies, as OpenAPI shows them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from nocrek.knowledge.entry import PHOTO_FIELDS, TEXT_FIELDS

_TYPES: dict[str, Any] = {key: str if own.shape == "text" else list[str] for key, own in TEXT_FIELDS.items()}
_GIVEN: dict[str, Any] = {
    key: (_TYPES[key] | None, Field(None, description=it.help)) for key, it in TEXT_FIELDS.items()
}
for _own in PHOTO_FIELDS.values():
    _GIVEN |= {
        f"replace_{_own.name}": (bool, Field(False, description=f"Drop the entry's old {_own.name}.")),
        f"{_own.item}_boxes": (list[str], Field([], description='"left,top,right,bottom" or "", one for each file.')),
        _own.count_key: (int | None, Field(None, description="Ignored, so that a GET's reply can be sent back.")),
    }

EntryFields = create_model(
    "EntryFields",
    __doc__="A field that is left out keeps its value, and an empty one is cleared.",
    __config__=ConfigDict(extra="forbid"),
    name=(str | None, Field(None, description="If given, it must be the name in the path.")),
    **_GIVEN,
)
_SHOWN: dict[str, Any] = {"name": str} | _TYPES | {own.count_key: int for own in PHOTO_FIELDS.values()}
EntryReply = create_model("EntryReply", **_SHOWN)


class Page(BaseModel):
    version: int
    total: int = Field(description="How many entries match, on all pages.")
    entries: list[EntryReply]  # type: ignore[valid-type]


class Written(BaseModel):
    version: int = Field(description="The version that this write made.")
    entries: int


class Neighbour(BaseModel):
    name: str
    definition: str
    similarity: float = Field(description="A cosine.")


class Saved(Written):
    name: str
    usable: bool = Field(description="False if the entry holds nothing that the model can read.")
    nearest: list[Neighbour]


class Imported(Written):
    imported: int


class Rollback(BaseModel):
    model_config = ConfigDict(extra="forbid")
    version: int = Field(strict=True)


class Change(BaseModel):
    version: int
    time: str
    action: str = Field(description='"create", "add", "import", "remove", "rollback", or "change" if unrecorded.')
    names: list[str] = Field(description="The first 100.")
    count: int | None
    restored: int | None
    entries: int


class History(BaseModel):
    version: int
    changes: list[Change]


class Status(BaseModel):
    model: str
    knowledge_version: int
    entries: int
    unusable: int
    unusable_names: list[str] = Field(description="The first 20.")
    store_problem: str | None = Field(description="Why the store can't be read just now.")
    needs_token: bool
    under_way: int = Field(description="Captions and writes.")


class Refusal(BaseModel):
    error: str


BINARY = {"type": "string", "format": "binary"}


def request_body(by_type: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """For routes that take several types of body, which FastAPI can't describe by itself."""
    return {"requestBody": {"content": {kind: {"schema": schema} for kind, schema in by_type.items()}}}


def form_of(fields: type[BaseModel], **files: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": files | fields.model_json_schema()["properties"]}
