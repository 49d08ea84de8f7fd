"""Who may reach a server: the token, and what counts as loopback."""

import os
import re
from ipaddress import ip_address

from nocrek.errors import NocrekError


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


def check_exposure(host: str | None, token: str) -> None:
    """Refuse to listen beyond loopback without a token."""
    if not (token or is_loopback(host)):
        raise NocrekError(f"anyone who reaches {host or 'this machine'} could change the knowledge; set NOCREK_TOKEN")
