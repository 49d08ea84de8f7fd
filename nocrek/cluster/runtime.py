"""Joining a Ray cluster, or starting a private one on loopback."""

import logging
import os
import re
import secrets
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from nocrek.errors import NocrekError, reason

_SPARE_CPUS = 2
"""Logical CPUs beyond the workers'. With none to spare, Ray Data waits for ever."""

_LONGEST_TEMP_DIR = 32
"""A socket's path may have 103 bytes on every system, and Ray adds up to 70."""

_LOCAL = {
    # Read when ray is imported. Without it, Ray swaps 127.0.0.1 for the machine's network address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # One for the life of this process, since Ray caches it; it would otherwise go into the private home.
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # Under `uv run`, Ray would copy the working folder and build an environment for each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Ray warns of more processes than four times this, and each run has several small actors.
    "RAY_worker_maximum_startup_concurrency": "16",
    # Nothing reads a private Ray's own metrics, and each wake-up of its processes stalls torch's threads.
    "RAY_enable_metrics_collection": "0",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    # Its logs are not passed on, so new log files need not be looked for ten times a second.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "600",
    # The deployments never block their event loop, so a request need not be handed from thread to thread.
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _private_home() -> Iterator[str]:
    """Make a temporary HOME that has ray_bootstrap_config.yaml. Without that, Ray probes cloud metadata addresses."""
    with tempfile.TemporaryDirectory(prefix="nocrek-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        with suppress(OSError):
            (Path.home() / ".cache").mkdir(exist_ok=True)
        # Credentials, the model cache and user-installed packages stay where they are.
        for name in (".aws", ".cache", ".config", ".databrickscfg", ".local", ".mlflow", ".netrc"):
            if (Path.home() / name).exists() and sys.platform != "win32":  # Windows doesn't go by HOME.
                Path(home, name).symlink_to(Path.home() / name)
        yield home


@contextmanager
def _short_temp_dir() -> Iterator[None]:
    """If the temporary folder's path is too long for Ray's sockets, lead Ray there through a short link."""
    folder = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if sys.platform == "win32" or len(os.fsencode(folder)) <= _LONGEST_TEMP_DIR:
        yield
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short, environment({"RAY_TMPDIR": f"{short}/t"}):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(short, "t").symlink_to(Path(folder).absolute())
        yield


def use_only_granted_gpus() -> None:
    """Call this first in an actor. Ray leaves a node's GPUs visible to an actor that asked for none."""
    import ray

    from nocrek.common.hardware import hide_gpus

    if not ray.get_gpu_ids():
        hide_gpus()


def on_cluster() -> bool:
    """Whether the user named a cluster, so that the command starts no private Ray."""
    return os.environ.get("RAY_ADDRESS", "local") != "local"


def at_address(address: str | None) -> AbstractContextManager[None]:
    """Have `ray_session` join this cluster. With None, RAY_ADDRESS decides."""
    return environment({"RAY_ADDRESS": address} if address else {})


def _join(address: str) -> None:
    import ray

    if address.startswith(("http://", "https://")):
        advice = "give auto or the head's HOST:6379 on one of its nodes, or use `ray job submit` from elsewhere"
        raise NocrekError(f"Ray address {address}: {advice}")
    try:
        if address != "auto":  # Ray would try for many minutes.
            host, _, port = address.removeprefix("ray://").rpartition(":")
            if not host or not port.isdecimal():
                raise ValueError("it must be auto or HOST:PORT")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        raise NocrekError(f"Ray address {address}: can't join this cluster: {reason(error)}") from error


@contextmanager
def ray_session(cpus: int) -> Iterator[None]:
    """Use the cluster at RAY_ADDRESS, or start a local Ray for `cpus` cores of work."""
    with ExitStack() as stack:
        if not on_cluster():
            stack.enter_context(environment(_LOCAL))
        import ray

        # Lance warns at every fork, but Ray forks only to start its programs.
        warnings.filterwarnings("ignore", message="lance is not fork-safe")
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if not on_cluster():
                from unittest.mock import patch

                from nocrek.common.hardware import usable_gpus

                stack.enter_context(_short_temp_dir())
                # For a program that imported Ray before `_LOCAL` was set.
                stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
                with environment({"HOME": stack.enter_context(_private_home())}):
                    stack.callback(ray.shutdown)  # Before the private home goes.
                    ray.init(
                        "local",
                        num_cpus=cpus + _SPARE_CPUS,
                        num_gpus=usable_gpus(),  # Ray would count GPUs that torch can't use too.
                        include_dashboard=False,
                        _node_ip_address="127.0.0.1",
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                    )
            else:
                _join(os.environ["RAY_ADDRESS"])
        yield


def last_cause(error: BaseException | str) -> str:
    """The message at the end of the remote traceback that one of Ray's errors holds."""
    # Prefer nocrek's own error: when one worker raises it, the others only report a lost connection.
    causes = re.findall(r"^nocrek\.errors\.\w+: (.+)", str(error), re.MULTILINE)
    causes = causes or re.findall(r"^[\w.]*(?:Error|Exception): (.+)", str(error), re.MULTILINE)
    return str(causes[-1]) if causes else " ".join(str(error).split())[:400]


def quiet_ray_data() -> None:
    """Turn off Ray Data's progress bars and notices, since nocrek reports progress itself."""
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    # About options that this release of Ray still needs, or sets itself.
    warnings.filterwarnings("ignore", message=".*(ray_remote_args|exclude_resources)")
    logging.getLogger("ray.data").setLevel(logging.ERROR)
