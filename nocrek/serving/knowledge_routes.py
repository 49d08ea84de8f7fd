"""The routes that read and change the knowledge.

Only entries stand under /v1/knowledge/, so that any text can be a name, "history" and "a/b" too.
"""

import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer

from nocrek.common.documents import build
from nocrek.errors import NocrekError
from nocrek.knowledge.entry import MAX_DEFINITION, digest
from nocrek.knowledge.fields import checked_name
from nocrek.serving import schemas
from nocrek.serving.bodies import read_json, read_one_file
from nocrek.serving.calls import call
from nocrek.serving.entry_body import ENTRY_BODY, read_entry_body
from nocrek.serving.schemas import BINARY, request_body

MAX_PAGE = 1000
_ENTRY = "/v1/knowledge/{name:path}"
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
_FILE_BODY = request_body(
    {"multipart/form-data": {"type": "object", "properties": {"file": BINARY}}}
    | dict.fromkeys(_MEDIA_TYPES.values(), BINARY)
)
_ROLLBACK_BODY = request_body({"application/json": schemas.Rollback.model_json_schema()})

Offset = Annotated[int, Query(ge=0, le=2**31)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


async def _request_key(
    idempotency_key: Annotated[str | None, Header(description="Send the same again with a retry.")] = None,
    _: Annotated[Any, Depends(HTTPBearer(auto_error=False))] = None,  # For OpenAPI: the gate checks the token.
) -> str:
    return idempotency_key or uuid.uuid4().hex


Key = Annotated[str, Depends(_request_key)]


def _request_id(key: str, *content: object) -> str:
    """Stored with the commit, so that a retry after a crash finds it. With other content, it is another request."""
    return digest(ascii([key, *content]))


def knowledge_routes(actor: Any) -> APIRouter:
    router = APIRouter(tags=["knowledge"])

    @router.get("/v1/knowledge", response_model=schemas.Page)
    async def list_entries(
        search: Annotated[str, Query(max_length=MAX_DEFINITION)] = "", offset: Offset = 0, limit: Limit = 50
    ) -> Any:
        """A page of entries by name. `search` looks in names first, then in synonyms, plurals and definitions."""
        return await call(actor.read, "search", search, offset, limit)

    @router.get(_ENTRY, response_model=schemas.EntryReply)
    async def get_entry(name: str) -> Any:
        return await call(actor.read, "get", checked_name(name))

    @router.put(_ENTRY, response_model=schemas.Saved, openapi_extra=ENTRY_BODY)
    async def put_entry(name: str, request: Request, key: Key) -> Any:
        """Add or update a word. Every caption that is asked for after the reply can use it."""
        body = await read_entry_body(name, request)
        return await call(actor.put, body, _request_id(key, body.summary()))

    @router.delete(_ENTRY, response_model=schemas.Written)
    async def remove_entry(name: str, key: Key) -> Any:
        return await call(actor.write, "remove", [checked_name(name)], _request_id(key, "remove", [name]))

    @router.delete("/v1/knowledge", response_model=schemas.Written)
    async def remove_entries(name: Annotated[list[str], Query(max_length=MAX_PAGE)], key: Key) -> Any:
        """Remove all of the names, or none if one is unknown."""
        return await call(actor.write, "remove", [checked_name(one) for one in name], _request_id(key, "remove", name))

    @router.post("/v1/import", response_model=schemas.Imported, openapi_extra=_FILE_BODY)
    async def import_entries(request: Request, key: Key) -> Any:
        """Add or update every row of a CSV or JSONL file, or none. The reply waits for all their keys."""
        file, _ = await read_one_file(request, "CSV or JSONL file")
        return await call(actor.import_file, file, _request_id(key, "import", digest(file.data)), patience=None)

    @router.get("/v1/export", response_class=StreamingResponse)
    async def export_entries(format: Literal["jsonl", "csv"] = "jsonl") -> StreamingResponse:
        """All entries, in a file that can be imported. Only JSONL holds their photos."""
        await call(actor.status)  # A stream can't be retried, so wait here for an actor that is starting again.
        chunks = actor.export.options(stream=True).remote(format)
        first = await anext(chunks, b"")
        if isinstance(first, NocrekError):
            raise first

        async def whole() -> AsyncIterator[bytes]:
            yield first
            async for chunk in chunks:
                if isinstance(chunk, NocrekError):
                    raise chunk  # Breaks the connection, so that nobody takes the part for the whole.
                yield chunk

        saving = {"Content-Disposition": f'attachment; filename="knowledge.{format}"'}
        return StreamingResponse(whole(), headers=saving, media_type=_MEDIA_TYPES[format])

    @router.get("/v1/history", response_model=schemas.History)
    async def history(offset: Offset = 0, limit: Limit = 20) -> Any:
        """The versions, newest first."""
        return await call(actor.read, "history", offset, limit)

    @router.post("/v1/rollback", response_model=schemas.Written, openapi_extra=_ROLLBACK_BODY)
    async def roll_back(request: Request, key: Key) -> Any:
        """Make an old version's entries the newest version. The history keeps all versions."""
        wanted = build(schemas.Rollback, await read_json(request), "the body")
        return await call(actor.write, "roll_back", wanted.version, _request_id(key, "rollback", wanted.version))

    return router
