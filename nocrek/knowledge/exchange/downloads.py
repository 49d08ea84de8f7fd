"""Downloads the photos that tables give as web addresses. Only a user's own command does this, never the server."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from nocrek.common.records import Source
from nocrek.common.storage import Location
from nocrek.errors import NocrekError, Unavailable, root_reason
from nocrek.knowledge.exchange.catalogue import Catalogue
from nocrek.knowledge.exchange.photo_paths import download_name
from nocrek.knowledge.progress import progress_bar
from nocrek.photos.images import MAX_BYTES, decode_image

_AT_ONCE = 4
_TIMEOUT, _LONGEST = 20, 120  # seconds without a byte, and for one photo
_RETRY = Retry(3, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=0.25, retry_after_max=60)
_FAILURES_IN_A_ROW = 20


def with_downloads(sources: Sequence[Source], folder: Location) -> tuple[list[Source], list[str]]:
    """Download the photos that the sources lack. Returns the sources with the folder, and what went wrong.

    Photos that the folder has already are not asked for again, so a run that was stopped goes on.
    """
    addresses = [address for address in Catalogue().read(sources).missing_addresses if not address.startswith("data:")]
    wanted = [address for address in addresses if not (folder / download_name(address)).exists()]
    problems, failures, pool = [], 0, ThreadPoolExecutor(_AT_ONCE)
    with requests.Session() as session:
        session.headers["User-Agent"] = f"nocrek/{version('nocrek')}"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        try:
            results = pool.map(lambda address: _download(session, address, folder), wanted)
            for _, problem in zip(progress_bar(wanted, "Downloading photos"), results, strict=True):
                problems += [str(problem)] if problem else []
                if (failures := failures + 1 if isinstance(problem, Unavailable) else 0) == _FAILURES_IN_A_ROW:
                    raise Unavailable(f"{problem}, as {failures} in a row did; run the same command again to go on")
        finally:
            pool.shutdown(cancel_futures=True)
    return [*sources, *([folder] if len(problems) < len(addresses) else [])], problems[:_FAILURES_IN_A_ROW]


def _download(session: requests.Session, address: str, folder: Location) -> NocrekError | None:
    """Save one photo, or return why there is none. A folder that can't be written raises."""
    data, label, deadline = bytearray(), address[:200], time.monotonic() + _LONGEST
    try:
        with session.get(f"https:{address}" if address[0] == "/" else address, stream=True, timeout=_TIMEOUT) as reply:
            if not reply.ok:
                return NocrekError(f"{label}: answers {reply.status_code} {reply.reason}")
            while len(data) <= MAX_BYTES and (chunk := reply.raw.read1(1 << 16, decode_content=True)):
                if time.monotonic() > deadline:
                    raise requests.Timeout(f"it takes over {_LONGEST} seconds")
                data += chunk
        decode_image(bytes(data), label, 1)  # Shops answer with a web page for a photo that is gone.
    except (ValueError, NocrekError) as error:
        return error if isinstance(error, NocrekError) else NocrekError(f"{label}: not a valid web address")
    except (requests.RequestException, HTTPError) as error:
        return Unavailable(f"{label}: the download failed ({root_reason(error)})")
    (folder / download_name(address)).write(bytes(data))
    return None
