"""The server's Prometheus metrics."""

import time
from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.under_way: Tally[str] = Tally()
        self.requests = Counter(
            "nocrek_requests", "Requests answered", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "nocrek_request_seconds", "Time to answer", ["method", "route"], buckets=_SECONDS, registry=registry
        )
        self.batch = Histogram(
            "nocrek_batch_size", "The size of each caption's batch", buckets=(1, 2, 4, 8), registry=registry
        )
        queue = Gauge("nocrek_queue_depth", "Requests under way", ["kind"], registry=registry)
        queue.labels("captions").set_function(lambda: self.under_way["captions"])
        queue.labels("writes").set_function(lambda: self.under_way["writes"])
        self.knowledge = {
            "knowledge_version": Gauge("nocrek_knowledge_version", "The version in use", registry=registry),
            "entries": Gauge("nocrek_knowledge_entries", "Entries in that version", registry=registry),
            "unusable": Gauge("nocrek_knowledge_unusable", "Entries that the model can't use", registry=registry),
        }


class Measuring:
    """ASGI middleware that counts and times each request."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.monotonic(), 500

        async def watching(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, watching)
        finally:
            # Never the path itself: users' names would make endless series.
            route = getattr(scope.get("route"), "path_format", "other")
            method = scope["method"] if scope["method"] in _METHODS else "other"
            self._metrics.requests.labels(method, route, status).inc()
            self._metrics.seconds.labels(method, route).observe(time.monotonic() - started)
