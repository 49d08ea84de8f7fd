"""Options that several commands share."""

import argparse
from collections.abc import Callable
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"  # noqa: SLF001


def add_command(commands: Commands, name: str, summary: str) -> argparse.ArgumentParser:
    # No abbreviations: a later flag could make one ambiguous and break a script.
    return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)


def count(lowest: int) -> Callable[[str], int]:
    """Make an argparse type for whole numbers from `lowest` up."""

    def number(text: str) -> int:
        if not lowest <= int(text) <= 2**31:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {2**31}")
        return int(text)

    return number


def add_captioner_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="a model's folder, s3:// address or Hub id (default: the starter model)")
    parser.add_argument("--knowledge", metavar="STORE", help="a knowledge store (default: the built-in vocabulary)")
    parser.add_argument("--no-force", action="store_true", help="don't force a well-fitting new word into captions")
    add_device_option(parser)


def add_writer_option(parser: argparse.ArgumentParser) -> None:
    summary = "an image-text-to-text model that writes truer sentences, slowly: HuggingFaceTB/SmolVLM-500M-Instruct"
    parser.add_argument("--writer", metavar="CHECKPOINT", help=summary)


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1 ... (default: a GPU if there is one)")


def add_address_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--address", help="a Ray cluster: auto or HOST:PORT (default: RAY_ADDRESS, or a private Ray)")


def add_held_out_option(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--held-out",
        action="append",
        default=[],
        metavar="WORDS",
        help=f'{purpose}: "zebra,dog|puppy", or "coco" for the official eight',
    )
