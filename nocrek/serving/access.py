"""Who may reach a server: the token, and the host names that it answers to."""

import base64
import hmac
import os
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit

from nocrek.errors import NocrekError


@dataclass(frozen=True)
class Access:
    token: str = ""
    hosts: Collection[str] = ()
    """The names that the server answers to, besides loopback."""
    exposed: bool = False
    """Whether it listens beyond loopback. It then answers to any IP address too."""

    @classmethod
    def listening_on(cls, host: str | None, token: str, allowed_hosts: Collection[str] = ()) -> "Access":
        """The rules of a server that listens on `host`. Beyond loopback it must have a token."""
        names = [*allowed_hosts]
        if exposed := not is_loopback(host):
            if not token:
                where = host or "this machine"
                raise NocrekError(f"anyone who reaches {where} could read and change the knowledge; set NOCREK_TOKEN")
            machine = socket.gethostname()
            names += [host or machine, machine, f"{machine.partition('.')[0]}.local"]
        return cls(token, frozenset(map(_host_name, names)) - {""}, exposed)

    def answers_to(self, host: str) -> bool:
        """Check a Host header. Another site can point its own name at this server, and so pass for its page."""
        name = _host_name(host)
        with suppress(ValueError):
            if ip_address(name).is_loopback or self.exposed:
                return True
        return name == "localhost" or name in self.hosts

    def admits(self, authorization: str) -> bool:
        """Check an Authorization header. It holds the token as a bearer token, or as the password of any user."""
        scheme, _, credentials = authorization.partition(" ")
        given = credentials.strip().encode() if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(credentials).partition(b":")[2]
        return not self.token or hmac.compare_digest(given, self.token.encode())


def read_token() -> str:
    token = os.environ.get("NOCREK_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise NocrekError("NOCREK_TOKEN must be printable ASCII without spaces, since it is sent in a header")
    return token


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _host_name(address: str) -> str:
    """Take the name out of "name:port" or a URL. It is empty if there is none."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""
