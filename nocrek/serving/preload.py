"""Loads a server's encoders and computes its store's missing keys, before Ray starts.

Here downloads show their progress, and a failure gives one short message. It is a process of its own, so that the
launcher doesn't keep the weights.
"""

import os
import signal
import subprocess
import sys

from nocrek.errors import NocrekError
from nocrek.serving.settings import ServerSettings


def preload(settings: ServerSettings, device: str) -> None:
    """An empty `device` takes a GPU if there is one."""
    places = [place or "" for place in (settings.model, settings.writer, settings.knowledge)]
    command = [sys.executable, "-P", "-m", __name__, *places, device]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8", errors="replace")
    if done.returncode:
        cause = done.stdout.strip() or f"loading the model ended with status {done.returncode}"
        raise NocrekError(f"the server did not start: {cause}")


def _load(model: str, writer: str, knowledge: str, device: str) -> None:
    from nocrek.captioning.pipeline import Pipeline
    from nocrek.common.hardware import hide_gpus
    from nocrek.knowledge.entry import Entry
    from nocrek.knowledge.entry_table import EntryTable
    from nocrek.vision.networks import fetch_networks
    from nocrek.vocabulary.embedding import embed_entries
    from nocrek.vocabulary.sync import cache_keys

    if device == "cpu":
        hide_gpus()
    encoder = Pipeline.open(model or None, None, device or None, writer or None).encoder
    encoder.extractor.load()
    if encoder.second_look:
        fetch_networks()
    embed_entries([Entry("warm-up").over()], encoder)  # The first new word will need the text encoder.
    cache_keys(EntryTable(knowledge), encoder)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C needs no traceback.
    try:
        _load(*sys.argv[1:])
    except NocrekError as error:
        print(error)
        sys.exit(1)
