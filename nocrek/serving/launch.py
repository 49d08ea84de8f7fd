"""Runs the application in the foreground, until a signal stops it."""

import logging
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from nocrek.cluster.capacity import limit, require_shared, running
from nocrek.cluster.layout import totals
from nocrek.cluster.node_types import Limit
from nocrek.cluster.ports import free_port
from nocrek.cluster.runtime import last_cause, on_cluster, ray_session
from nocrek.common.hardware import usable_cores
from nocrek.common.storage import Location
from nocrek.errors import NocrekError
from nocrek.models.bundle import hub_id
from nocrek.serving.application import bind, located
from nocrek.serving.client import Client
from nocrek.serving.deployments.placement import Placement, place_replicas, this_machine
from nocrek.serving.http import proxy
from nocrek.serving.preload import preload
from nocrek.serving.settings import ServerSettings

_NAME = "nocrek"
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_FIRST_SNAPSHOT_SECONDS = 300
_DRAIN_SECONDS = 20


class _Stop(KeyboardInterrupt):
    """Raised by a signal to stop the server. It is no Exception, since libraries would catch that."""


def _stop(number: int, frame: FrameType | None) -> None:
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # A second signal must not leave Ray's processes behind.
    raise _Stop


def _placement(settings: ServerSettings) -> Placement:
    if not on_cluster():  # A private Ray counts more CPUs than there are.
        return place_replicas(settings, this_machine(), Limit(this_machine(), certain=True))
    placement = place_replicas(settings, running(), limit())
    if placement.gpus and not totals(running()).gpus:
        print("Waiting for a node with a GPU, which takes minutes; `ray status` shows how far it is", flush=True)
    return placement


def run_server(settings: ServerSettings, host: str, port: int, on_ready: Callable[[str, str, Any], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` gets the address, the store and the server's status."""
    port = free_port(host, port)
    before = [signal.signal(number, _stop) for number in _SIGNALS]
    try:
        settings = located(settings)
        # On a cluster, the GPUs may all be on other nodes.
        any_device = settings.device == "auto" or (settings.device == "cuda" and on_cluster())
        preload(settings, "" if any_device else settings.device)
        with ray_session(cpus=settings.threads_of(usable_cores()) * settings.most_replicas):
            for number in _SIGNALS:
                signal.signal(number, _stop)  # Ray has put in its own.
            if settings.model and not hub_id(settings.model):
                require_shared({"model": Location.parse(settings.model)}, print)
            _serve(settings, host, port, on_ready)
    except _Stop:
        pass
    finally:
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)


def _drain(client: Client) -> None:
    """Wait for the requests under way. Serve stops all deployments at once, but a caption needs the actor."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    with suppress(NocrekError):
        while time.monotonic() < deadline and client.status(patience=5)["under_way"]:
            time.sleep(0.1)


def _start_failure(error: RuntimeError) -> str:
    """Find why the start failed. Serve's error names only the deployments; their statuses hold the tracebacks."""
    from ray import serve

    application = serve.status().applications.get(_NAME)
    deployments = application.deployments if application else {}
    failed = [(name, state.message) for name, state in deployments.items() if state.status == "DEPLOY_FAILED"]
    return "; ".join(f"{name}: {last_cause(message)}" for name, message in failed) or last_cause(error)


def _serve(settings: ServerSettings, host: str, port: int, on_ready: Callable[[str, str, Any], None]) -> None:
    from ray import serve

    application = bind(settings, _placement(settings))
    quiet = {"log_level": "WARNING", "enable_access_log": False}
    logging.getLogger("ray.serve").disabled = True  # In this process only: the deployments keep their logs.
    ours_to_stop = on_cluster() and not serve.status().proxies  # A private Ray stops as a whole.
    inherited = {"runtime_env": {"env_vars": proxy.ENVIRONMENT}}  # The controller starts the proxy.
    try:
        serve.start("HeadOnly", {"host": host, "port": port}, logging_config=quiet, controller_options=inherited)
    except RuntimeError as error:  # Another program may have taken the port meanwhile.
        raise NocrekError(f"the server did not start: {last_cause(error)}") from error
    try:
        try:
            serve.run(application, name=_NAME, logging_config=quiet)
        except RuntimeError as error:
            raise NocrekError(f"the server did not start: {_start_failure(error)}") from error
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
        client = Client(f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}")
        client.wait_until_healthy(_FIRST_SNAPSHOT_SECONDS)
        on_ready(client.address, str(Location.parse(str(settings.knowledge))), client.status())
        with suppress(_Stop):
            while True:
                time.sleep(60)
        _drain(client)
    finally:
        serve.delete(_NAME)
        if ours_to_stop:
            serve.shutdown()
