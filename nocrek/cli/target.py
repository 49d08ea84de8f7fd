"""Where a knowledge command acts: on a store, or through a running server."""

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from nocrek.cli.messages import report_unusable
from nocrek.errors import MissingCheckpoint

if TYPE_CHECKING:
    from nocrek.client import Client
    from nocrek.curator import Curator

Target: TypeAlias = "Curator | Client"


def add_target_options(parser: argparse.ArgumentParser, required: bool = True, keys: bool = False) -> None:
    group = parser.add_mutually_exclusive_group(required=required)
    group.add_argument("--knowledge", metavar="STORE", help="a folder or s3:// address")
    group.add_argument("--server", metavar="URL", help="a running `nocrek serve`; its token is read from NOCREK_TOKEN")
    if keys:
        parser.add_argument("--model", help="compute keys for this model's encoder (default: the starter's)")


def open_target(options: argparse.Namespace) -> Target:
    if options.server is not None:
        from nocrek.client import Client

        return Client(options.server)
    from nocrek.curator import Curator
    from nocrek.knowledge.store import KnowledgeStore

    return Curator(KnowledgeStore(options.knowledge))


def write_with_keys(options: argparse.Namespace, change: Callable[[Target], dict[str, Any]]) -> dict[str, Any]:
    """Make a change along with its keys, so that the next caption need not compute them."""
    if options.server is not None:
        return change(open_target(options))
    from nocrek.curator import Curator
    from nocrek.follower import Follower
    from nocrek.hardware import pick_device
    from nocrek.knowledge.encoder import Encoder
    from nocrek.knowledge.store import KnowledgeStore
    from nocrek.models.bundle import Model

    store, model, device = KnowledgeStore(options.knowledge), Model.load(options.model), pick_device()
    follower = Follower(store, model, Encoder(*model.settings.encoding, device), device)
    try:
        follower.refresh()
        reply = change(Curator(store, follower))
    except MissingCheckpoint as error:
        print(f"nocrek: the keys will be computed when they are first used, because {error}", file=sys.stderr)
        return change(Curator(store))
    report_unusable(follower.current.unusable)
    return reply
