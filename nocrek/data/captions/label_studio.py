"""Label Studio's exports: its tasks as flat rows, and the addresses that it gives in place of files."""

import re
from collections.abc import Collection
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from nocrek.photos.suffixes import is_photo

UPLOAD_PREFIX = re.compile(r"^(?:.*/)?upload/\d+/[0-9a-f]{8}-")
"""What Label Studio puts before the name of a file that was uploaded to it."""


def is_task(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("data"), dict) and isinstance(item.get("annotations"), list)


def task_row(task: dict[str, Any], caption_names: Collection[str]) -> dict[str, Any]:
    """Return a task's photo and captions. Predictions, drafts, skipped tasks and notes on regions give no captions."""
    done = (annotation for annotation in task["annotations"] if not annotation.get("was_cancelled"))
    results = [result for annotation in done for result in annotation["result"] if result.get("type") == "textarea"]
    results = [result for result in results if result["value"].keys() == {"text"}]
    # A form may have other text boxes too, such as one for remarks.
    results = [result for result in results if result.get("from_name") in caption_names] or results
    addresses = (value for value in task["data"].values() if isinstance(value, str) and is_photo(path_in(value)))
    texts = [result["value"]["text"] for result in results]
    captions = [text for given in texts for text in ([given] if isinstance(given, str) else given)]
    return {"image": next(addresses, ""), "caption": captions, "split": task["data"].get("split")}


def path_in(address: str) -> str:
    """Return the path in a URL, or in the address of a file that Label Studio serves. A plain path stays as it is."""
    if not re.match(r"[a-z][a-z0-9]+://[^][/]*/|/data/(upload/|local-files)", address):
        return address
    parts = urlsplit(address)
    return (parse_qs(parts.query).get("d") or [unquote(parts.path)])[0].lstrip("/")
