"""A running server's knowledge, with the methods of a KnowledgeService."""

import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import requests

from nocrek.errors import NocrekError, Unavailable, root_reason
from nocrek.knowledge.entry import PHOTO_FIELDS, TEXT_FIELDS, Entry
from nocrek.serving.access import is_loopback, read_token

if TYPE_CHECKING:
    from nocrek.common.records import Source
    from nocrek.knowledge.edit import Edit

_CONNECT_SECONDS, _READ_SECONDS = 10, 180
_PAGE = 1000
_EVERYTHING = 2**31

Reply = dict[str, Any]


class Client:
    def __init__(self, address: str) -> None:
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        self._session = requests.Session()
        with self._naming_errors():
            self._session.trust_env = not is_loopback(urlsplit(self.address).hostname)  # No proxy can reach it.
        if token := read_token():
            self._session.headers["Authorization"] = f"Bearer {token}"

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except requests.JSONDecodeError as error:
            raise NocrekError(f"{self.address}: what answers there is not a nocrek server") from error
        except (requests.RequestException, ValueError) as error:
            raise Unavailable(f"{self.address}: the server can't be reached: {root_reason(error)}") from error

    def _send(self, method: str, path: str, patience: float | None = _READ_SECONDS, **options: Any) -> Any:
        headers = {"Idempotency-Key": uuid.uuid4().hex}  # For proxies that repeat requests.
        response = self._session.request(
            method, self.address + path, headers=headers, timeout=(_CONNECT_SECONDS, patience), **options
        )
        if not response.ok:
            cause = f"{self.address}: answered {response.status_code} {response.reason}"
            with suppress(ValueError, KeyError, TypeError):
                cause = response.json()["error"]
            raise (Unavailable if response.status_code >= 500 else NocrekError)(cause)
        return response

    def _ask(self, method: str, path: str, **options: Any) -> Reply:
        with self._naming_errors():
            return dict(self._send(method, path, **options).json())

    def wait_until_healthy(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                self._ask("GET", "/healthz")
                return
            except NocrekError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def status(self, patience: float = _READ_SECONDS) -> Reply:
        return self._ask("GET", "/v1/status", patience=patience)

    def caption(self, photo: bytes) -> Reply:
        return self._ask("POST", "/v1/captions", data=photo)

    def details(self, name: str) -> Reply:
        return self._ask("GET", _entry_path(name).replace("knowledge", "details", 1))

    def search(self, text: str, offset: int, limit: int) -> Reply:
        return self._paged("/v1/knowledge", "entries", {"search": text}, offset, limit)

    def history(self, offset: int, limit: int) -> Reply:
        return self._paged("/v1/history", "changes", {}, offset, limit)

    def _paged(self, path: str, key: str, query: Reply, offset: int, limit: int) -> Reply:
        items: list[Reply] = []
        while True:
            size = min(_PAGE, limit - len(items))
            page = self._ask("GET", path, params=query | {"offset": offset + len(items), "limit": size})
            items += page[key]
            if len(page[key]) < size or len(items) == limit:
                return page | {key: items}

    def export(self, layout: str) -> Iterator[bytes]:
        with self._naming_errors(), self._send("GET", f"/v1/export?format={layout}", None, stream=True) as reply:
            yield from reply.iter_content(1 << 20)

    def put(self, edit: "Edit") -> Reply:
        fields = {key: getattr(edit.entry, key) for key in TEXT_FIELDS}
        given = {key: value for key, value in fields.items() if value or key in edit.cleared}
        given |= {f"replace_{key}": True for key in PHOTO_FIELDS if key in edit.cleared}
        given |= {"rename_to": edit.rename_to} if edit.rename_to else {}
        given |= {"remove_photos": list(edit.removed_photos)} if edit.removed_photos else {}
        if not edit.photos:
            return self._ask("PUT", _entry_path(edit.entry.name), json=given)
        photos = [
            (key, (f"{photo}.jpg", edit.photos[photo])) for key in PHOTO_FIELDS for photo in getattr(edit.entry, key)
        ]
        form = {key: "" if value == () else value for key, value in given.items()}
        return self._ask("PUT", _entry_path(edit.entry.name), data=form, files=photos)

    def changes(self, version: int) -> Reply:
        return self._ask("GET", f"/v1/history/{version}")

    def import_file(self, *sources: "Source", dry_run: bool = False) -> Reply:
        """Read the tables and photos here, and send them as one JSONL file. The server opens no path."""
        from nocrek.knowledge.exchange.catalogue import Catalogue
        from nocrek.knowledge.exchange.exports import as_jsonl

        def stored() -> list[Entry]:
            return [Entry(row["name"], id=row["id"]) for row in self.search("", 0, _EVERYTHING)["entries"]]

        catalogue = Catalogue(stored).read(sources)
        with tempfile.TemporaryFile() as file:
            file.writelines(as_jsonl((edit.entry, edit.photos) for edit in catalogue.edits()))
            file.seek(0)
            reply = self._ask("POST", "/v1/import", patience=None, params={"dry_run": dry_run}, data=file)
        return reply | {"warnings": catalogue.warnings + reply["warnings"], "unmatched": catalogue.unmatched}

    def remove(self, names: Sequence[str]) -> Reply:
        return self._ask("DELETE", "/v1/knowledge", params={"name": list(names)})

    def roll_back(self, version: int, *, dry_run: bool = False) -> Reply:
        return self._ask("POST", "/v1/rollback", json={"version": version, "dry_run": dry_run})

    def undo(self, version: int, *, dry_run: bool = False) -> Reply:
        return self._ask("POST", "/v1/undo", json={"version": version, "dry_run": dry_run})

    def prune(self, keep: int) -> Reply:
        return self._ask("POST", "/v1/prune", patience=None, json={"keep": keep})


def _entry_path(name: str) -> str:
    return f"/v1/knowledge/{quote(name, safe='', errors='replace')}"
