"""POST /v1/captions"""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from nocrek.captioning.options import CaptionOptions
from nocrek.common.documents import build
from nocrek.serving.deployments.calls import call
from nocrek.serving.http.bodies import is_multipart, read_one_file
from nocrek.serving.http.caption_schemas import CaptionFields, CaptionReply
from nocrek.serving.http.metrics import Metrics
from nocrek.serving.http.schemas import BINARY, form_of, request_body

_BODY = request_body({"multipart/form-data": form_of(CaptionFields, image=BINARY), "image/*": BINARY})


def caption_routes(replicas: Any, metrics: Metrics) -> APIRouter:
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
        reply = await call(replicas.caption, photo, options)
        metrics.batch.observe(reply["batch"])
        response.headers["Nocrek-Replica"] = reply["replica"]
        return reply | {"image": photo.name if is_multipart(request) else None}

    return router
