"""Calls between deployments. A call is sent again if the process that has it dies."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from tenacity import RetryError, retry, retry_if_exception_type, stop_after_attempt, wait_incrementing

from nocrek.errors import NocrekError, Unavailable

PATIENCE = 120.0
_ATTEMPTS = 4


def answering(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """Make a method return its NocrekError, for `call` to raise. Serve would log a raised one as a fault."""

    @functools.wraps(method)
    async def answer(*arguments: Any) -> Any:
        try:
            return await method(*arguments)
        except NocrekError as error:
            return error

    return answer


@retry(
    retry=retry_if_exception_type((RayActorError, DeploymentUnavailableError)),
    stop=stop_after_attempt(_ATTEMPTS),
    wait=wait_incrementing(0, 0.5),
)
async def _repeated(method: Any, *arguments: Any) -> Any:
    return await method.remote(*arguments)


async def call(method: Any, *arguments: Any, patience: float | None = PATIENCE) -> Any:
    """Call a deployment's method, again if the callee dies. It must be safe to repeat: the work may have been done."""
    try:
        async with asyncio.timeout(patience):
            result = await _repeated(method, *arguments)
    except TimeoutError as error:
        raise Unavailable(f"{method.deployment_name} did not answer within {patience:.0f} seconds") from error
    except RetryError as error:
        cause = f"{method.deployment_name} stopped {_ATTEMPTS} times while it worked on this request"
        raise Unavailable(cause) from error
    if isinstance(result, NocrekError):
        raise result
    return result


def listen_on_this_node_only() -> None:
    """Bind this replica's gRPC port to its node's address. Call it in a deployment's constructor.

    Serve would open the port on every interface, and has no setting for it.
    """
    import ray
    from ray.serve._private import replica

    add_port, address = replica.add_port_to_grpc_server, ray.util.get_node_ip_address()
    host = f"[{address}]" if ":" in address else address
    replica.add_port_to_grpc_server = lambda server, wanted: add_port(server, wanted.replace("[::]", host))
