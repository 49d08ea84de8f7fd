"""Runs the application in the foreground, until a signal stops it."""

import logging
import re
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from nocrek.cluster.capacity import most_cpus, require_shared
from nocrek.cluster.runtime import last_cause, on_cluster, ray_session
from nocrek.common.hardware import pick_device, usable_cores
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, reason
from nocrek.knowledge.entry_table import EntryTable
from nocrek.models.bundle import Model
from nocrek.serving.application import bind, located
from nocrek.serving.client import Client
from nocrek.serving.settings import ServerSettings
from nocrek.vocabulary.encoder import Encoder
from nocrek.vocabulary.sync import cache_keys

_NAME = "nocrek"
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_FIRST_SNAPSHOT_SECONDS = 300
_DRAIN_SECONDS = 20


class _Stop(KeyboardInterrupt):
    """Not an Exception, which libraries would catch."""


def _stop(number: int, frame: FrameType | None) -> None:
    for each in _SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # A second signal must not leave Ray's processes behind.
    raise _Stop


def _free_port(host: str, port: int) -> int:
    """Serve would share a port with another server, or fail much later."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        cause = re.sub(r" \(while.*", "", reason(error))
        raise NocrekError(f"can't listen on {host}, port {port}: {cause}") from error


def _compute_keys(settings: ServerSettings) -> None:
    """Here downloads and missing keys show their progress, and a failure gives one short message."""
    model = Model.load(settings.model)
    encoder = Encoder(*model.settings.encoding, pick_device(None if settings.device == "auto" else settings.device))
    encoder.extractor.load()
    cache_keys(EntryTable(str(settings.knowledge)), encoder)


def run_server(settings: ServerSettings, host: str, port: int, on_ready: Callable[[str, str, Any], None]) -> None:
    """`on_ready` gets the address, the store and the server's status."""
    port = _free_port(host, port)
    before = [signal.signal(number, _stop) for number in _SIGNALS]
    try:
        settings = located(settings)
        _compute_keys(settings)
        with ray_session(cpus=settings.threads_of(usable_cores()) * settings.most_replicas):
            for number in _SIGNALS:
                signal.signal(number, _stop)  # Ray has put in its own.
            if settings.model:
                require_shared({"model": Location.parse(settings.model)}, print)
            _serve(settings, host, port, on_ready)
    except _Stop:
        pass
    finally:
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)


def _drain(client: Client) -> None:
    """Serve stops all deployments at once, and a caption that is under way still needs the knowledge actor."""
    deadline = time.monotonic() + _DRAIN_SECONDS
    with suppress(NocrekError):
        while time.monotonic() < deadline and client.status(patience=5)["under_way"]:
            time.sleep(0.1)


def _serve(settings: ServerSettings, host: str, port: int, on_ready: Callable[[str, str, Any], None]) -> None:
    from ray import serve

    quiet = {"log_level": "WARNING", "enable_access_log": False}
    logging.getLogger("ray.serve").disabled = True  # In this process only: the deployments keep their logs.
    ours_to_stop = on_cluster() and not serve.status().proxies  # A private Ray stops as a whole.
    serve.start("HeadOnly", {"host": host, "port": port}, logging_config=quiet)
    try:
        try:
            cores = most_cpus() if on_cluster() else usable_cores()
            serve.run(bind(settings, cores), name=_NAME, logging_config=quiet)
        except RuntimeError as error:
            raise NocrekError(f"the server did not start: {last_cause(error)}") from error
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
        client = Client(f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}")
        client.wait_until_healthy(_FIRST_SNAPSHOT_SECONDS)
        on_ready(client.address, str(settings.knowledge), client.status())
        with suppress(_Stop):
            while True:
                time.sleep(60)
        _drain(client)
    finally:
        serve.delete(_NAME)
        if ours_to_stop:
            serve.shutdown()
