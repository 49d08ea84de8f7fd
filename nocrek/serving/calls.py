"""Calls between deployments, which outlast the death of the callee."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError

from nocrek.errors import NocrekError, Unavailable

PATIENCE = 120.0
_ATTEMPTS = 4


def answering(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """Return a NocrekError to `call`. If it were raised, Serve would log it as a fault."""

    @functools.wraps(method)
    async def answer(*arguments: Any) -> Any:
        try:
            return await method(*arguments)
        except NocrekError as error:
            return error

    return answer


async def call(method: Any, *arguments: Any, patience: float | None = PATIENCE) -> Any:
    """The method must be safe to repeat: a callee that died may have done its work."""
    try:
        async with asyncio.timeout(patience):
            for attempt in range(_ATTEMPTS):
                try:
                    result = await method.remote(*arguments)
                except (RayActorError, DeploymentUnavailableError):
                    await asyncio.sleep(0.5 * attempt)
                    continue
                if isinstance(result, NocrekError):
                    raise result
                return result
    except TimeoutError as error:
        raise Unavailable(f"{method.deployment_name} did not answer within {patience:.0f} seconds") from error
    raise Unavailable(f"{method.deployment_name} stopped {_ATTEMPTS} times while it worked on this request")


def listen_on_this_node_only() -> None:
    """Serve opens each replica's gRPC port on every interface, and has no setting for it. Call while starting."""
    import ray
    from ray.serve._private import replica

    add_port, address = replica.add_port_to_grpc_server, ray.util.get_node_ip_address()
    host = f"[{address}]" if ":" in address else address
    replica.add_port_to_grpc_server = lambda server, wanted: add_port(server, wanted.replace("[::]", host))
