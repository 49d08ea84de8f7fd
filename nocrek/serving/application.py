"""Binds the three deployments into one Serve application."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import platformdirs

from nocrek.cluster.capacity import most_cpus
from nocrek.common.documents import build
from nocrek.common.storage import Location
from nocrek.knowledge.store import KnowledgeStore
from nocrek.models.bundle import read_settings
from nocrek.serving.access import read_token
from nocrek.serving.settings import BATCH, ServerSettings

_SPARE_REQUESTS = 64
_ON_THE_HEAD = {"node:__internal_head__": 0.001}
_WATCHED = {"health_check_period_s": 2, "health_check_timeout_s": 120, "graceful_shutdown_wait_loop_s": 0.2}


def _absolute(uri: str) -> str:
    return uri if uri.startswith("s3://") else str(Location.parse(uri))


def located(settings: ServerSettings) -> ServerSettings:
    """Check the model, open or make the store, and name both so that any process finds them."""
    read_settings(settings.model)
    default = os.fspath(platformdirs.user_data_path("nocrek") / "knowledge")
    knowledge = _absolute(default if settings.knowledge is None else settings.knowledge)
    if Location.parse(knowledge).is_vacant():
        KnowledgeStore.create(knowledge)
    KnowledgeStore(knowledge)
    return replace(settings, model=settings.model and _absolute(settings.model), knowledge=knowledge)


def serve_application(args: Mapping[str, Any]) -> Any:
    """The application for a Serve config. `args` are the flags of `nocrek serve`, less the host and port."""
    settings = located(build(ServerSettings, dict(args), "the Serve config's args"))
    return bind(settings, most_cpus())


def _gpu_share(settings: ServerSettings) -> float:
    import ray

    gpus = ray.cluster_resources().get("GPU", 0)
    if settings.device == "cpu" or (settings.device == "auto" and not gpus):
        return 0
    # A cluster without GPUs may start nodes that have them. With too few, replicas share them.
    return math.floor(100 / math.ceil(settings.most_replicas / (gpus or settings.most_replicas))) / 100


def bind(settings: ServerSettings, cores: int) -> Any:
    """`cores` are those of one machine."""
    from ray import serve

    from nocrek.serving.actor import Knowledge
    from nocrek.serving.ingress import Ingress
    from nocrek.serving.replica import Captioning

    threads = settings.threads_of(cores)
    # The gate limits the queue. These must be larger, so that health checks never wait behind it.
    at_once = 2 * settings.max_queue + _SPARE_REQUESTS
    on_s3 = str(settings.knowledge).startswith("s3://")
    knowledge = serve.deployment(
        Knowledge,
        max_ongoing_requests=at_once + settings.most_replicas,
        # A folder is on one machine only.
        ray_actor_options={"num_cpus": 0, "resources": {} if on_s3 else _ON_THE_HEAD},
        **_WATCHED,
    ).bind(settings, cores)
    scaling = {
        "min_replicas": settings.replicas,
        "max_replicas": settings.most_replicas,
        "target_ongoing_requests": BATCH,
        "look_back_period_s": 10,
        "metrics_interval_s": 2,
        "upscale_delay_s": 5,
        "downscale_delay_s": 300,
    }
    fixed = settings.most_replicas == settings.replicas
    replicas = serve.deployment(
        Captioning,
        max_ongoing_requests=at_once,
        ray_actor_options={"num_cpus": threads, "num_gpus": _gpu_share(settings)},
        **({"num_replicas": settings.replicas} if fixed else {"autoscaling_config": scaling}),
        **_WATCHED,
    ).bind(settings, threads, knowledge)
    return serve.deployment(
        serve.ingress()(Ingress),
        name="Ingress",
        max_ongoing_requests=at_once,
        max_queued_requests=_SPARE_REQUESTS,
        ray_actor_options={"num_cpus": 0, "resources": _ON_THE_HEAD},
        **_WATCHED,
    ).bind(replicas, knowledge, read_token(), settings.max_queue)
