"""The routes that read and change single entries.

Only entries stand under /v1/knowledge/, so that any text can be a name, "history" and "a/b" too.
"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from nocrek.knowledge.entry import MAX_DEFINITION
from nocrek.knowledge.fields import checked_name
from nocrek.serving.deployments.calls import call
from nocrek.serving.http import schemas
from nocrek.serving.http.bodies import read_one_file
from nocrek.serving.http.entry_body import ENTRY_BODY, read_entry_body
from nocrek.serving.http.parameters import MAX_PAGE, Given, Key, Limit, Offset, request_id
from nocrek.serving.http.schemas import BINARY, request_body

_ENTRY = "/v1/knowledge/{name:path}"
JPEG: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"image/jpeg": {}}}}}


def knowledge_routes(actor: Any) -> APIRouter:
    router = APIRouter(tags=["entries"])

    @router.get("/v1/knowledge", response_model=schemas.Page)
    async def list_entries(
        search: Annotated[str, Query(max_length=MAX_DEFINITION)] = "", offset: Offset = 0, limit: Limit = 50
    ) -> Any:
        """A page of entries by name. `search` looks in names first, then in the other texts."""
        return await call(actor.read, "search", search, offset, limit)

    @router.get(_ENTRY, response_model=schemas.EntryReply)
    async def get_entry(name: str, response: Response) -> Any:
        """One entry. Its ETag header is for the If-Match of a later change."""
        entry, etag = await call(actor.read, "tagged", checked_name(name))
        response.headers.update({"ETag": f'"{etag}"', "Cache-Control": "no-cache"})
        return entry

    @router.get("/v1/details/{name:path}", response_model=schemas.Details)
    async def entry_details(name: str) -> Any:
        """An entry with its photos, its etag, its nearest entries and the model's warnings."""
        return await call(actor.details, checked_name(name))

    @router.get("/v1/photos/{id}", **JPEG)
    async def entry_photo(id: str, name: str, size: Annotated[int | None, Query(ge=1, le=4096)] = None) -> Response:
        """An example or a counter-example of the entry `name`. `size` bounds its longer side, in pixels."""
        photo = await call(actor.read, "photo", checked_name(name), id, size)
        return Response(photo, headers={"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg")

    @router.post("/v1/preview", openapi_extra=request_body({"image/*": BINARY}), **JPEG)
    async def preview_photo(request: Request) -> Response:
        """A photo as an entry would keep it, for formats that a browser can't show. Nothing is stored."""
        photo, _ = await read_one_file(request, "photo")
        return Response(await call(actor.preview, photo), media_type="image/jpeg")

    @router.put(_ENTRY, response_model=schemas.Saved, openapi_extra=ENTRY_BODY)
    async def put_entry(name: str, request: Request, response: Response, key: Key, condition: Given) -> Any:
        """Add, update or rename a word. Every caption that is asked for after the reply can use it."""
        body = await read_entry_body(name, request, condition)
        saved = await call(actor.put, body, request_id(key, body.summary()))
        response.headers["ETag"] = f'"{saved["etag"]}"'
        return saved

    @router.delete(_ENTRY, response_model=schemas.Written)
    async def remove_entry(name: str, key: Key, condition: Given) -> Any:
        return await call(actor.write, "remove", [checked_name(name)], request_id(key, "remove", [name]), condition)

    @router.delete("/v1/knowledge", response_model=schemas.Written)
    async def remove_entries(name: Annotated[list[str], Query(max_length=MAX_PAGE)], key: Key, condition: Given) -> Any:
        """Remove all of the names, or none if one is unknown."""
        names = [checked_name(one) for one in name]
        return await call(actor.write, "remove", names, request_id(key, "remove", name), condition)

    return router
