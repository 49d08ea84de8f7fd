"""An image captioner that learns new words while it runs.

The names in ``__all__`` are the public Python interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.captioning.caption import Caption, Detection, Mention
    from nocrek.captioning.captioner import Captioner
    from nocrek.knowledge.store import KnowledgeStore
    from nocrek.library.search import Found, Library
    from nocrek.serving.application import serve_application

__all__ = [
    "Caption",
    "Captioner",
    "Detection",
    "Found",
    "KnowledgeStore",
    "Library",
    "Mention",
    "NocrekError",
    "serve_application",
]

_HOMES = {
    "Caption": "captioning.caption",
    "Captioner": "captioning.captioner",
    "Detection": "captioning.caption",
    "Found": "library.search",
    "Library": "library.search",
    "Mention": "captioning.caption",
    "KnowledgeStore": "knowledge.store",
    "serve_application": "serving.application",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `nocrek --help` does not wait for torch.
    if name in _HOMES:
        return getattr(import_module(f"nocrek.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nocrek' has no attribute {name!r}")
