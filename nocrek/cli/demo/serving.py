"""The demo's last part: a word is added through a running server."""

import shlex
import subprocess
import sys
from pathlib import Path

from nocrek.errors import NocrekError
from nocrek.serving.client import Client

_READY = "Serving on "
_PHOTO = "photos/coffee.png"
_WORD = ["Morning Ristretto", "--definition", "a small cup of strong black coffee on a saucer", "--photo", _PHOTO]


def teach_the_server(folder: Path) -> None:
    nocrek, arguments = [sys.executable, "-m", "nocrek"], ["serve", "--knowledge", "words", "--port", "0"]
    print(f"\n# A server learns a word while it runs\n$ nocrek {shlex.join(arguments)} &", flush=True)
    with subprocess.Popen([*nocrek, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = next((line for line in server.stdout or () if line.startswith(_READY)), None)
            if ready is None:
                raise NocrekError("the demo's server did not start")
            client = Client(ready.removeprefix(_READY).split()[0])
            _caption(client, folder)
            arguments = ["knowledge", "add", *_WORD, "--server", client.address]
            print(f"$ nocrek {shlex.join(arguments)}", flush=True)
            if subprocess.run([*nocrek, *arguments], cwd=folder).returncode:
                raise NocrekError("the demo stopped at the command above")
            _caption(client, folder)
        finally:
            server.terminate()


def _caption(client: Client, folder: Path) -> None:
    print(f"POST {client.address}/v1/captions < {_PHOTO}")
    reply = client.caption((folder / _PHOTO).read_bytes())
    print(f"{reply['caption']} (knowledge version {reply['knowledge_version']})", flush=True)
