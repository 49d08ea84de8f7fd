"""Verdicts on photos, and the library that `--library` names."""

import asyncio
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from nocrek.common.documents import build
from nocrek.common.folders import stamp_of
from nocrek.common.storage import Location
from nocrek.errors import NotFound
from nocrek.knowledge.entry import digest
from nocrek.knowledge.examples import thumbnail
from nocrek.knowledge.fields import checked_name
from nocrek.knowledge.verdicts import Answer
from nocrek.library.review import MOST_IN_GROUP, Review
from nocrek.serving.deployments.calls import call
from nocrek.serving.http import schemas
from nocrek.serving.http.bodies import read_json, read_one_file
from nocrek.serving.http.knowledge_routes import JPEG
from nocrek.serving.http.parameters import Key, Limit, Offset, request_id

_DECODERS = 4
_PHOTO_BODY = schemas.request_body({"image/*": schemas.BINARY})


class VerdictFields(BaseModel, extra="forbid"):
    name: str
    answer: Answer
    box: str | None = Field(None, description='"left,top,right,bottom", in pixels or as fractions.')


class LibraryVerdict(VerdictFields):
    photos: list[str] = Field(min_length=1, max_length=MOST_IN_GROUP, description="Their `sha256` in the table.")


@lru_cache(1)
def _opened(table: str, stamp: str) -> Review:
    return Review(table)


def open_library(table: str) -> Review:
    """Return the table as the last run left it. It is read again only if it has changed."""
    return _opened(table, stamp_of(Location.parse(table)))


def review_routes(actor: Any, table: str | None) -> APIRouter:
    router, decoding = APIRouter(tags=["review"]), asyncio.Semaphore(_DECODERS)

    async def library() -> Review:
        if table is None:
            raise NotFound("this server has no library; start it with --library TABLE")
        return await asyncio.to_thread(open_library, table)

    async def ask(method: Any, *arguments: Any) -> Any:
        return await asyncio.to_thread(method, await library(), *arguments, await call(actor.verdicts))

    async def save(given: VerdictFields, photos: list[Any], request: str) -> Any:
        return await call(actor.correct, checked_name(given.name), given.answer, photos, given.box or None, request)

    @router.post("/v1/verdicts", response_model=schemas.Saved, openapi_extra=_PHOTO_BODY)
    async def correct(request: Request, given: Annotated[VerdictFields, Query()], key: Key) -> Any:
        """Say for good whether a photo shows an entry. The photo is the body, or a form's file."""
        photo, _ = await read_one_file(request, "photo")
        return await save(given, [photo], request_id(key, given, digest(photo.data)))

    @router.post("/v1/library/verdicts", response_model=schemas.Saved, openapi_extra=schemas.json_body(LibraryVerdict))
    async def correct_library(request: Request, key: Key) -> Any:
        """Give one verdict on some of the library's photos."""
        given, review = build(LibraryVerdict, await read_json(request), "the body"), await library()
        files = await asyncio.to_thread(lambda: [review.read(photo)[0] for photo in given.photos])
        return await save(given, files, request_id(key, given))

    @router.get("/v1/library/photos")
    async def photos(
        search: str = "",
        name: Annotated[list[str] | None, Query(max_length=20)] = None,
        offset: Offset = 0,
        limit: Limit = 50,
    ) -> Any:
        """A page of the photos that have each `name`, ranked by `search`, and how many photos have which name."""
        return await ask(Review.photos, search, name or [], offset, limit)

    @router.get("/v1/library/close-calls")
    async def close_calls(limit: Limit = 50) -> Any:
        """The names that were nearest to the bar, and have no verdict yet."""
        return await ask(Review.close_calls, limit)

    @router.get("/v1/library/groups")
    async def groups(limit: Limit = 10) -> Any:
        """Groups of like photos of a pet or a thing that has no name yet."""
        return {"groups": await ask(Review.groups, limit)}

    @router.get("/v1/library/photos/{sha256}", **JPEG)
    async def photo(sha256: str, size: Annotated[int, Query(ge=1, le=2048)] = 320) -> Response:
        """One of the table's photos, upright and without its metadata. `size` bounds its longer side."""
        async with decoding:
            file, data = await asyncio.to_thread((await library()).read, sha256)
            small = await asyncio.to_thread(thumbnail, data, size, file.path, file.orientation)
        return Response(small, headers={"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg")

    return router
