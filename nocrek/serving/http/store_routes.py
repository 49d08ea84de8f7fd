"""The routes for the store as a whole: import, export, check, history, undo, rollback and prune.

The ingress and the actor both run on the head node, so large files pass between them as temporary files.
"""

import asyncio
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from nocrek.common.documents import build
from nocrek.knowledge.fields import checked_name
from nocrek.serving.deployments.calls import call
from nocrek.serving.http import schemas
from nocrek.serving.http.bodies import read_json
from nocrek.serving.http.downloads import MAX_DOWNLOADS, Download
from nocrek.serving.http.parameters import Key, Limit, Offset, request_id
from nocrek.serving.http.schemas import BINARY, json_body, request_body
from nocrek.serving.http.uploads import save_files, upload_folder

_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl", "zip": "application/zip"}
_FILES_BODY = request_body(
    {"multipart/form-data": {"type": "object", "properties": {"file": {"type": "array", "items": BINARY}}}}
    | dict.fromkeys(("text/csv", "application/jsonl"), BINARY)
)


def store_routes(actor: Any) -> APIRouter:
    router = APIRouter(tags=["store"])
    downloads = {layout: asyncio.Semaphore(MAX_DOWNLOADS) for layout in _MEDIA_TYPES}

    @router.post("/v1/import", response_model=schemas.Imported, openapi_extra=_FILES_BODY)
    async def import_entries(request: Request, key: Key, dry_run: bool = False, previewed: int | None = None) -> Any:
        """Add or update every row of a table, or none. The reply waits for all their keys.

        A form may hold tables, ZIP files and photos, each with its relative path as its file name. `previewed` is the
        version that a dry run gave: the reply is 412 if an entry that the import touches has changed since then.
        """
        with upload_folder() as folder:
            sent = request_id(key, "import", await save_files(request, folder))
            return await call(actor.import_files, str(folder), dry_run, previewed, sent, patience=None)

    @router.get("/v1/export", response_class=Response)
    async def export_entries(format: Literal["jsonl", "csv", "zip"] = "jsonl") -> Response:
        """All entries, in a file that can be imported. CSV has no photos."""

        async def write(path: str) -> None:
            await call(actor.export, format, path, patience=None)

        return Download(write, downloads[format], f"knowledge.{format}", _MEDIA_TYPES[format])

    @router.get("/v1/check")
    async def check() -> Any:
        """The report of `nocrek knowledge check --json`: each example is captioned as if it had not been taught."""
        return await call(actor.check, patience=None)

    @router.get("/v1/history", response_model=schemas.History)
    async def history(offset: Offset = 0, limit: Limit = 20) -> Any:
        """The versions, newest first."""
        return await call(actor.read, "history", offset, limit)

    @router.get("/v1/history/{version}", response_model=schemas.Differences)
    async def changes(version: int) -> Any:
        """What one version changed."""
        return await call(actor.read, "changes", version)

    @router.post("/v1/rollback", response_model=schemas.Changed, openapi_extra=json_body(schemas.Rollback))
    async def roll_back(request: Request, key: Key) -> Any:
        """Bring back an old version's entries as a new version, so that this too can be undone."""
        wanted = build(schemas.Rollback, await read_json(request), "the body")
        names = wanted.names and [checked_name(name) for name in wanted.names]
        arguments = wanted.version, request_id(key, "rollback", wanted), names, wanted.latest, wanted.dry_run
        return await call(actor.read if wanted.dry_run else actor.write, "roll_back", *arguments)

    @router.post("/v1/undo", response_model=schemas.Changed, openapi_extra=json_body(schemas.Undo))
    async def undo(request: Request, key: Key) -> Any:
        """Take back one version's change as a new version. Later changes stay; if one clashes, the reply is 412."""
        wanted = build(schemas.Undo, await read_json(request), "the body")
        arguments = wanted.version, request_id(key, "undo", wanted), wanted.dry_run
        return await call(actor.read if wanted.dry_run else actor.write, "undo", *arguments)

    @router.post("/v1/prune", response_model=schemas.Pruned, openapi_extra=json_body(schemas.Prune))
    async def prune(request: Request, key: Key) -> Any:
        """Erase all but the newest versions, with the photos and keys that only they used."""
        wanted = build(schemas.Prune, await read_json(request), "the body")
        return await call(actor.prune, wanted.keep, patience=None)

    return router
