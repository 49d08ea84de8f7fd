"""Where a knowledge command acts: on a store, or through a running server."""

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from nocrek.cli.messages import report_unusable
from nocrek.errors import MissingCheckpoint

if TYPE_CHECKING:
    from nocrek.serving.client import Client
    from nocrek.vocabulary.service import KnowledgeService

Target: TypeAlias = "KnowledgeService | Client"


def add_target_options(parser: argparse.ArgumentParser, required: bool = True, keys: bool = False) -> None:
    group = parser.add_mutually_exclusive_group(required=required)
    group.add_argument("--knowledge", metavar="STORE", help="a folder or s3:// address")
    group.add_argument("--server", metavar="URL", help="a running `nocrek serve`; its token is read from NOCREK_TOKEN")
    if keys:
        parser.add_argument("--model", help="compute keys for this model's encoder (default: the starter's)")


def open_target(options: argparse.Namespace) -> Target:
    if options.server is not None:
        from nocrek.serving.client import Client

        return Client(options.server)
    from nocrek.knowledge.entry_table import EntryTable
    from nocrek.vocabulary.service import KnowledgeService

    return KnowledgeService(EntryTable(options.knowledge))


def write_with_keys(
    options: argparse.Namespace, change: Callable[[Target], dict[str, Any]], review: bool = True
) -> dict[str, Any]:
    """Make a change along with its keys, so that the next caption need not compute them.

    To `review` it, the keys of all entries are loaded.
    """
    if options.server is not None:
        return change(open_target(options))
    from nocrek.common.hardware import pick_device
    from nocrek.knowledge.entry_table import EntryTable
    from nocrek.models.bundle import Model
    from nocrek.vocabulary.encoder import Encoder
    from nocrek.vocabulary.service import KnowledgeService
    from nocrek.vocabulary.sync import VocabularySync

    store, model, device = EntryTable(options.knowledge), Model.load(options.model), pick_device()
    sync = VocabularySync(store, model, Encoder(*model.settings.encoding, device), device)
    try:
        if review:
            sync.refresh()  # Before the change, so that it is not made twice if the encoder is missing.
        reply = change(KnowledgeService(store, sync, follows=review))
    except MissingCheckpoint as error:
        print(f"nocrek: the keys will be computed when they are first used, because {error}", file=sys.stderr)
        return change(KnowledgeService(store))
    report_unusable(sync.current.unusable)
    return reply
