"""Binds the three deployments into one Serve application."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import platformdirs

from nocrek.cluster.capacity import HEAD, cluster_limit, running
from nocrek.cluster.node_types import Limit
from nocrek.common.documents import build
from nocrek.common.storage import Location
from nocrek.knowledge.entry_table import can_create
from nocrek.knowledge.store import KnowledgeStore
from nocrek.library.table import read_table
from nocrek.models.bundle import hub_id, read_settings
from nocrek.serving.access import read_token
from nocrek.serving.deployments.placement import Placement, place_replicas, this_machine
from nocrek.serving.settings import BATCH, ServerSettings
from nocrek.vision.spec import anchored

_SPARE_REQUESTS = 64
# Ray shows a node's GPUs even to an actor that reserved none.
_NO_GPU = {"runtime_env": {"env_vars": {"CUDA_VISIBLE_DEVICES": ""}}}
_ON_THE_HEAD = {"num_cpus": 0, "resources": {HEAD: 0.001}}
_WATCHED = {"health_check_period_s": 1, "health_check_timeout_s": 120, "graceful_shutdown_wait_loop_s": 0.2}


def located(settings: ServerSettings) -> ServerSettings:
    """Check the model and the library, and open or make the store. Returns settings that hold on any node."""
    read_settings(settings.model)
    if settings.library:
        read_table(table := Location.parse(settings.library))
        settings = replace(settings, library=table.uri)
    default = os.fspath(platformdirs.user_data_path("nocrek") / "knowledge")
    knowledge = Location.parse(default if settings.knowledge is None else settings.knowledge).uri
    if can_create(Location.parse(knowledge)):
        KnowledgeStore.create(knowledge)
    KnowledgeStore(knowledge)
    model = settings.model if not settings.model or hub_id(settings.model) else Location.parse(settings.model).uri
    return replace(settings, model=model, writer=settings.writer and anchored(settings.writer), knowledge=knowledge)


def serve_application(args: Mapping[str, Any]) -> Any:
    """The application for a Serve config. `args` are the flags of `nocrek serve`, less the host and port."""
    import ray

    settings = located(build(ServerSettings, dict(args), "the Serve config's args"))
    # For a config, Serve calls this in a task on the cluster. For a bare import path, it has not yet started Ray.
    if ray.is_initialized():
        return bind(settings, place_replicas(settings, running(), cluster_limit()))
    return bind(settings, place_replicas(settings, this_machine(), Limit(this_machine(), certain=False)))


def bind(settings: ServerSettings, placement: Placement) -> Any:
    """Connect the ingress, the captioning replicas and the knowledge actor. Returns what `serve.run` takes."""
    from ray import serve

    from nocrek.serving.deployments.actor import Knowledge
    from nocrek.serving.deployments.replica import Captioning
    from nocrek.serving.http.ingress import Ingress

    # The gate limits the queue. These must be larger, so that health checks never wait behind it.
    at_once = 2 * settings.max_queue + _SPARE_REQUESTS
    knowledge = serve.deployment(
        Knowledge,
        max_ongoing_requests=at_once + settings.most_replicas,
        # A store in a folder is on that machine only, and workers' nodes come and go.
        ray_actor_options=_ON_THE_HEAD | _NO_GPU,
        **_WATCHED,
    ).bind(settings, placement.actor_threads)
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
        ray_actor_options={"num_cpus": placement.threads, "num_gpus": placement.gpus}
        | ({} if placement.gpus else _NO_GPU),
        **({"num_replicas": settings.replicas} if fixed else {"autoscaling_config": scaling}),
        **_WATCHED,
    ).bind(settings, placement.threads, knowledge)
    return serve.deployment(
        serve.ingress()(Ingress),
        name="Ingress",
        max_ongoing_requests=at_once,
        max_queued_requests=_SPARE_REQUESTS,
        ray_actor_options=_ON_THE_HEAD,
        **_WATCHED,
    ).bind(replicas, knowledge, read_token(), settings)
