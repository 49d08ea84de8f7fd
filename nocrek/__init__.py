"""An image captioner that learns new words while it runs.

The names in ``__all__`` are the public Python interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nocrek.errors import NocrekError

if TYPE_CHECKING:
    from nocrek.captioning.caption import Caption, Detection, Mention
    from nocrek.captioning.captioner import Captioner
    from nocrek.evaluation.api import evaluate
    from nocrek.knowledge.store import KnowledgeStore
    from nocrek.library.search import Found, Library
    from nocrek.models.sharing import push
    from nocrek.preparing import prepare
    from nocrek.serving.application import serve_application
    from nocrek.training.api import finetune, train, tune

__all__ = [
    "Caption",
    "Captioner",
    "Detection",
    "Found",
    "KnowledgeStore",
    "Library",
    "Mention",
    "NocrekError",
    "evaluate",
    "finetune",
    "prepare",
    "push",
    "serve_application",
    "train",
    "tune",
]

_HOMES = {
    "Caption": "captioning.caption",
    "Captioner": "captioning.captioner",
    "Detection": "captioning.caption",
    "Found": "library.search",
    "KnowledgeStore": "knowledge.store",
    "Library": "library.search",
    "Mention": "captioning.caption",
    "evaluate": "evaluation.api",
    "finetune": "training.api",
    "prepare": "preparing",
    "push": "models.sharing",
    "serve_application": "serving.application",
    "train": "training.api",
    "tune": "training.api",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `nocrek --help` does not wait for torch.
    if name in _HOMES:
        return getattr(import_module(f"nocrek.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nocrek' has no attribute {name!r}")
