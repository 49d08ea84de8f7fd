"""nocrek serve"""

import argparse
from typing import Any

from nocrek.cli.messages import report_unusable
from nocrek.cli.options import Commands, add_address_option, add_command, add_writer_option


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", "Serve captions, the knowledge and a web page over HTTP.")
    parser.epilog = "If NOCREK_TOKEN is set, all routes but /healthz need it. Any host but loopback needs one."
    parser.add_argument("--model", help="a model's folder or s3:// address (default: the starter model)")
    add_writer_option(parser)
    parser.add_argument("--knowledge", metavar="STORE", help="made if missing (default: one in your data folder)")
    parser.add_argument("--library", metavar="TABLE", help="review this table of `nocrek caption` on the page")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--allow-host", action="append", metavar="NAME", help="another name that it is reached by")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    parser.add_argument("--replicas", type=int, metavar="N", help="default: 1")
    parser.add_argument("--max-replicas", type=int, metavar="N", help="add replicas under load, up to this many")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), help="default: GPUs if there are any")
    parser.add_argument("--threads", type=int, metavar="N", help="cores for each replica (default: an equal share)")
    parser.add_argument("--max-queue", type=int, metavar="N", help="requests under way before 503 (default: 64)")
    add_address_option(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from nocrek.common.documents import build
    from nocrek.serving.access import Access, read_token
    from nocrek.serving.settings import ServerSettings

    given = {key: value for key, value in vars(options).items() if hasattr(ServerSettings, key) and value is not None}
    settings = build(ServerSettings, given, "serve")
    Access.listening_on(options.host, read_token())  # Refuses an open server before anything starts.
    from nocrek.serving.launch import run_server

    run_server(settings, options.host, options.port, _announce)


def _announce(address: str, store: str, status: dict[str, Any]) -> None:
    report_unusable(status["unusable_names"], status["unusable"])
    print(f"Knowledge: {store} ({status['entries']} entries, version {status['knowledge_version']})")
    print(f"Serving on {address} (Ctrl-C stops it)", flush=True)
