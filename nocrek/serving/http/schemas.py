"""The bodies of requests and replies, as OpenAPI shows them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from nocrek.knowledge.entry import PHOTO_FIELDS, TEXT_FIELDS

_TYPES: dict[str, Any] = {key: str if field.shape == "text" else list[str] for key, field in TEXT_FIELDS.items()}
_GIVEN: dict[str, Any] = {
    key: (_TYPES[key] | None, Field(None, description=field.help)) for key, field in TEXT_FIELDS.items()
}
for _field in PHOTO_FIELDS.values():
    _GIVEN |= {
        f"replace_{_field.name}": (bool, Field(False, description=f"Drop the entry's old {_field.name}.")),
        f"{_field.item}_boxes": (list[str], Field([], description='"left,top,right,bottom" or "", one for each file.')),
        _field.count_key: (int | None, Field(None, description="Ignored, so that a GET's reply can be sent back.")),
    }

EntryFields = create_model(
    "EntryFields",
    __doc__="A field that is left out keeps its value, and an empty one is cleared.",
    __config__=ConfigDict(extra="forbid"),
    name=(str | None, Field(None, description="If given, it must be the name in the path.")),
    rename_to=(str | None, Field(None, description="The entry's new name.")),
    remove_photos=(list[str], Field([], description="The ids of examples or counter-examples that go.")),
    **_GIVEN,
)
_SHOWN: dict[str, Any] = {"name": str} | _TYPES | {field.count_key: int for field in PHOTO_FIELDS.values()}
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
    kind: str
    similarity: float = Field(description="A cosine.")


class Review(BaseModel):
    usable: bool = Field(description="False if the entry holds nothing that the model can read.")
    nearest: list[Neighbour]
    kind: str = Field(description="As captions use it: the entry's field, or else one that its photos suggest.")
    kind_inferred: bool
    grammar: str = Field(description="As captions use it.")
    warnings: list[str]


class Saved(Review, Written):
    name: str
    etag: str
    photo_ids: list[str] = Field(description="Of the examples, then the counter-examples, that the request held.")


class Photo(BaseModel):
    id: str
    url: str


_PHOTOS: dict[str, Any] = dict.fromkeys(PHOTO_FIELDS, list[Photo])
Details = create_model("Details", __base__=Review, entry=EntryReply, etag=str, version=int, built_in=bool, **_PHOTOS)


class Difference(BaseModel):
    name: str
    change: Literal["added", "changed", "removed"]
    fields: list[str]
    before: EntryReply | None  # type: ignore[valid-type]
    after: EntryReply | None  # type: ignore[valid-type]


class Differences(BaseModel):
    added: int
    changed: int
    removed: int
    differences: list[Difference] = Field(description="The first 1,000, with the added entries last.")


class Changed(Differences, Written):
    """The reply to a rollback or an undo."""


class Imported(Changed):
    imported: int
    unmatched: list[str] = Field(description="The photos that no row names.")
    warnings: list[str]


class Undo(BaseModel, extra="forbid"):
    version: int = Field(strict=True)
    dry_run: bool = Field(False, description="Only tell what would change.")


class Rollback(Undo):
    names: list[str] | None = Field(None, min_length=1, max_length=1000, description="Bring back only these.")
    latest: int | None = Field(None, description="412 unless this is still the latest version.")


class Prune(BaseModel, extra="forbid"):
    keep: int = Field(strict=True, ge=1)


class Pruned(Written):
    oldest: int = Field(description="The first version that is left.")
    freed_bytes: int


class Change(BaseModel):
    version: int
    time: str
    action: str = Field(description="create, add, import, remove, rename, rollback, undo, restore, prune or change.")
    names: list[str] = Field(description="The first 100.")
    count: int | None
    restored: int | None
    added: int | None
    changed: int | None
    removed: int | None
    fields: list[str] = Field(description="The fields that changed in any entry.")
    entries: int


class Importing(BaseModel):
    stage: str
    done: int
    total: int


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
    importing: Importing | None
    needs_token: bool
    has_library: bool
    revision: str = Field(description="Changes with the knowledge, also if a copied store has the same version.")
    under_way: int = Field(description="Captions and writes.")


class Refusal(BaseModel):
    error: str


BINARY = {"type": "string", "format": "binary"}


def request_body(by_type: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """For routes that take several types of body, which FastAPI can't describe by itself."""
    return {"requestBody": {"content": {kind: {"schema": schema} for kind, schema in by_type.items()}}}


def json_body(fields: type[BaseModel]) -> dict[str, Any]:
    return request_body({"application/json": fields.model_json_schema()})


def form_of(fields: type[BaseModel], **files: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": files | fields.model_json_schema()["properties"]}
