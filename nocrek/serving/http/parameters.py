"""The query parameters and headers that several knowledge routes share."""

import uuid
from typing import Annotated

from fastapi import Depends, Header, Query

from nocrek.knowledge.edit import Condition
from nocrek.knowledge.entry import digest

MAX_PAGE = 1000

Offset = Annotated[int, Query(ge=0, le=2**31)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


async def _request_key(
    idempotency_key: Annotated[str | None, Header(description="Send the same again with a retry.")] = None,
) -> str:
    return idempotency_key or uuid.uuid4().hex


async def _condition(
    if_match: Annotated[str | None, Header(description="The entry's ETag: 412 if it has changed or gone.")] = None,
    if_none_match: Annotated[str | None, Header(description="With *: 412 if the entry exists.")] = None,
) -> Condition:
    return Condition(_etags(if_match), _etags(if_none_match))


def _etags(header: str | None) -> tuple[str, ...]:
    # A proxy that compresses replies marks their tags as weak.
    return tuple(tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")) if header else ()


Key = Annotated[str, Depends(_request_key)]
Given = Annotated[Condition, Depends(_condition)]


def request_id(key: str, *content: object) -> str:
    """The id that a commit stores, so that a retry after a crash finds it. Other content makes another request."""
    return digest(ascii([key, *content]))
