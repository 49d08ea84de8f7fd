"""The FastAPI application: routes, errors, health and the web page."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from ray import serve
from starlette.exceptions import HTTPException

from nocrek.errors import Conflict, NocrekError, NotFound, Stale, TooLarge, Unavailable
from nocrek.serving.access import Access
from nocrek.serving.deployments.calls import call, listen_on_this_node_only
from nocrek.serving.http.caption_routes import caption_routes
from nocrek.serving.http.gate import Gate, refusal
from nocrek.serving.http.knowledge_routes import knowledge_routes
from nocrek.serving.http.metrics import Measuring, Metrics
from nocrek.serving.http.review_routes import open_library, review_routes
from nocrek.serving.http.schemas import Refusal, Status
from nocrek.serving.http.store_routes import store_routes
from nocrek.serving.settings import ServerSettings

_PAGE = Path(__file__).parents[1] / "page"
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
_PROBE_SECONDS = 3
_describe_token = HTTPBearer(auto_error=False)  # Only for OpenAPI: the gate checks the token.
_STATUSES: dict[type, int] = {NotFound: 404, Conflict: 409, Stale: 412, TooLarge: 413, Unavailable: 503}


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(422, f"{' '.join(map(str, first['loc']))[:100]}: {first['msg']}")
    return refusal(next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 422), str(error))


def make_api(replicas: Any, actor: Any, access: Access, settings: ServerSettings) -> FastAPI:
    api: FastAPI = FastAPIOffline(
        title="nocrek",
        version=version("nocrek"),
        summary="An image captioner that learns new words while it runs",
        dependencies=[Depends(_describe_token)] if access.token else [],
        redoc_url=None,
        redirect_slashes=False,
        responses={status: {"model": Refusal} for status in ("4XX", 503)},
        swagger_ui_parameters={"validatorUrl": None},
    )
    metrics = Metrics()
    api.add_middleware(Gate, access=access, max_queue=settings.max_queue, under_way=metrics.under_way)
    api.add_middleware(Measuring, metrics=metrics)
    for kind in (NocrekError, HTTPException, RequestValidationError):
        api.add_exception_handler(kind, _refuse)
    api.include_router(caption_routes(replicas, metrics, settings))
    api.include_router(knowledge_routes(actor))
    api.include_router(store_routes(actor))
    api.include_router(review_routes(actor, settings.library))
    api.mount("/page", StaticFiles(directory=_PAGE))

    @api.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_HEADERS)

    @api.get("/healthz", tags=["server"])
    async def health() -> dict[str, str]:
        """200 if a replica has its model loaded and has just had the latest knowledge; else 503."""
        await call(replicas.ready, patience=_PROBE_SECONDS)
        return {"status": "ok"}

    @api.get("/v1/status", response_model=Status, tags=["server"])
    async def status() -> Any:
        under_way = metrics.under_way["captions"] + metrics.under_way["writes"]
        here = {"needs_token": bool(access.token), "has_library": bool(settings.library), "under_way": under_way}
        return await call(actor.status) | here

    @api.get("/metrics", response_class=Response, tags=["server"])
    async def prometheus() -> Response:
        try:
            known = await call(actor.status, patience=_PROBE_SECONDS)
        except Unavailable:
            known = {}
        for key, gauge in metrics.knowledge.items():
            gauge.set(known.get(key, float("nan")))
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return api


class Ingress:
    def __init__(self, replicas: Any, actor: Any, token: str, settings: ServerSettings) -> None:
        listen_on_this_node_only()
        # Under a Serve config, only the cluster knows where it listens.
        host = serve.context._get_global_client().http_config.host  # noqa: SLF001
        access = Access.listening_on(host, token, settings.allow_host)
        self._api = make_api(replicas, actor, access, settings)
        if settings.library:
            with suppress(NocrekError):  # Captions are served all the same, and the library's routes say why.
                open_library(settings.library).warm_up()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api
