"""Noun senses from Wiktionary's REST API."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import requests
from bs4 import BeautifulSoup
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from nocrek.errors import NocrekError, Unavailable, root_reason
from nocrek.wiktionary.senses import Sense, titles

_RETRIES = 4
_LONGEST_WAIT = 120
_LONGEST_CONTACT = 200


def _user_agent(contact: str) -> str:
    if len(contact) > _LONGEST_CONTACT:
        raise NocrekError(f"--contact is longer than {_LONGEST_CONTACT} characters")
    # A header holds only ASCII on one line, and a bracket would end its comment.
    escaped = quote(" ".join(contact.split()), safe=" !#$%&'*+,/:;<=>?@[]", errors="replace")
    about = escaped or "an image captioner; a user is importing definitions of object names"
    return f"nocrek/{version('nocrek')} ({about}) {requests.utils.default_user_agent()}"


class Wiktionary:
    """A client that asks for one page at a time, and waits as long as Retry-After says, as Wikimedia requests."""

    def __init__(self, site: str, timeout: float, contact: str = "") -> None:
        """`contact` is the user's email address or web page, which Wikimedia asks for in the User-Agent."""
        self._site, self._timeout = site.rstrip("/"), timeout
        self._session = requests.Session()
        self._session.headers["User-Agent"] = _user_agent(contact)
        self._hint = "" if contact.strip() else "; Wikimedia may refuse those who give no --contact"
        retry = Retry(
            _RETRIES,
            status_forcelist=(429, 500, 502, 503, 504),
            backoff_factor=0.25,
            retry_after_max=_LONGEST_WAIT,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def senses(self, name: str) -> list[Sense]:
        for title in titles(name):
            if found := self._page(title):
                return found
        return []

    def _page(self, title: str) -> list[Sense]:
        address = f"{self._site}/api/rest_v1/page/definition/{quote(title.replace(' ', '_'), safe='')}"
        try:
            response = self._session.get(address, timeout=self._timeout)
        except requests.RequestException as error:
            raise Unavailable(f"{self._site}: no answer for {title!r}: {root_reason(error)}") from error
        if response.status_code == 404:
            return []
        if not response.ok:
            hint = self._hint if response.status_code in (403, 429) else ""
            raise Unavailable(f"{self._site}: answers {response.status_code} {response.reason} for {title!r}{hint}")
        try:
            return list(_nouns(title, response.json()))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise NocrekError(f"{self._site}: the reply for {title!r} is not Wiktionary's list of senses") from error


def _nouns(title: str, reply: dict[str, Any]) -> Iterator[Sense]:
    for usage in reply.get("en", ()):
        if usage["partOfSpeech"] == "Noun":
            for item in usage["definitions"]:
                html = BeautifulSoup(f"<p>{item['definition']}", "html.parser")
                # Sub-senses come again as items of their own.
                for nested in html.select("ol, ul, dl, style, script"):
                    nested.extract()
                hidden = any(not label.get_text(strip=True) for label in html.select(".usage-label-sense"))
                yield Sense.parse(title, html.get_text(), hidden_label=hidden)
