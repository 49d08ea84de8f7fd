"""The entry point."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from nocrek.cli import (
    caption,
    doctor,
    download,
    evaluate,
    fetch,
    find,
    prepare,
    push,
    serve,
    table,
    train,
    tune,
)
from nocrek.cli.demo import command as demo
from nocrek.cli.knowledge import commands as knowledge
from nocrek.cli.knowledge import correct
from nocrek.cluster.runtime import at_address
from nocrek.errors import NocrekError

_COMMANDS = (
    caption,
    find,
    correct,
    knowledge,
    serve,
    fetch,
    download,
    prepare,
    train,
    tune,
    evaluate,
    push,
    table,
    doctor,
    demo,
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("nocrek", description="An image captioner that learns new words while it runs.")
    parser.add_argument("--version", action="version", version=f"nocrek {version('nocrek')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        module.register(commands)
    options, rest = parser.parse_known_args(arguments)
    # argparse takes only the first run of key=value arguments, and they may stand on both sides of a flag.
    if rest and (not hasattr(options, "changes") or any(text.startswith("-") for text in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        options.changes += rest
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For file names that are not valid text.
    try:
        with at_address(getattr(options, "address", None)):
            return int(options.run(options) or 0)
    except NocrekError as error:
        if os.environ.get("NOCREK_DEBUG"):
            raise
        print(f"nocrek: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("nocrek: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
