"""POST /v1/captions"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from nocrek.captioning.caption import Caption
from nocrek.captioning.options import CaptionOptions
from nocrek.common.documents import build
from nocrek.serving.deployments.calls import PATIENCE, call
from nocrek.serving.http.bodies import is_multipart, read_one_file
from nocrek.serving.http.metrics import Metrics
from nocrek.serving.http.schemas import BINARY, form_of, request_body
from nocrek.serving.settings import ServerSettings

_WRITER_SECONDS = 15  # The most that a pretrained writer may need for each photo in the queue.


class CaptionFields(BaseModel, extra="forbid"):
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


_BODY = request_body({"multipart/form-data": form_of(CaptionFields, image=BINARY), "image/*": BINARY})


def caption_routes(replicas: Any, metrics: Metrics, settings: ServerSettings) -> APIRouter:
    patience = PATIENCE + (_WRITER_SECONDS * settings.max_queue if settings.writer else 0)
    router = APIRouter(tags=["captions"])

    @router.post("/v1/captions", response_model=CaptionReply, openapi_extra=_BODY)
    async def caption(request: Request, response: Response, query: Annotated[CaptionFields, Query()]) -> Any:
        """Caption one photo, sent as the body or as a form's file. Options stand in the query or in the form."""
        photo, fields = await read_one_file(request, "photo", ("require", "forbid", "vocabulary", "tag"))
        form = build(CaptionFields, fields, "the form")
        subset = [*query.vocabulary, *form.vocabulary] or None
        options = CaptionOptions.checked(
            query.require + form.require,
            query.forbid + form.forbid,
            subset,
            query.force and form.force,
            query.tag + form.tag or None,
            form.min_confidence if query.min_confidence is None else query.min_confidence,
            query.alternatives or form.alternatives,
        )
        reply = await call(replicas.caption, photo, options, patience=patience)
        metrics.batch.observe(reply["batch"])
        response.headers["Nocrek-Replica"] = reply["replica"]
        return reply | {"image": photo.name if is_multipart(request) else None}

    return router
