"""Ports for a server that starts some time after its port is chosen."""

import random
import re
import socket

from nocrek.errors import NocrekError, reason

_UNCLAIMED = range(20_000, 32_768)
"""Above the ports of Ray's workers, and below those that systems hand out, which Ray's many sockets take."""
_TRIES = 20


def free_port(host: str = "127.0.0.1", port: int = 0) -> int:
    """Check that the port is free, or choose one for 0. Serve would share a taken port, or fail much later."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in [port] if port else random.SystemRandom().sample(_UNCLAIMED, _TRIES):
        try:
            with socket.create_server((host, candidate), family=family):
                return candidate
        except (OSError, OverflowError) as error:
            failure = error
    cause = re.sub(r" \(while.*", "", reason(failure))
    raise NocrekError(f"can't listen on {host}, port {port}: {cause}") from failure
