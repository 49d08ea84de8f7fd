"""A read-only stand-in for the Hugging Face Hub."""

import hashlib
import json
import re
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from nocrek.common.hub import PINS


class _Handler(BaseHTTPRequestHandler):
    def reply(self, status, length, headers):
        self.server.requests.append(self.path)
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_HEAD(self):
        name, revision, file = re.fullmatch(r"/(.+)/resolve/(\w+)/([^?]+)", self.path).groups()
        commit = self.server.heads.get(name) if revision == "main" else revision
        if not (path := self.server.commits.get((name, commit), {}).get(file)):
            return self.reply(404, 0, {"X-Error-Code": "EntryNotFound" if commit else "RepoNotFound"})
        tag = hashlib.sha1(f"{name} {commit} {file}".encode()).hexdigest()
        self.reply(200, path.stat().st_size, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'})
        return name, file, path

    def do_GET(self):
        if listing := re.match(r"/api/models/(.+)/tree/(\w+)", self.path):
            files = self.server.commits[listing.groups()].items()
            rows = [{"type": "file", "path": file, "size": path.stat().st_size, "oid": "0"} for file, path in files]
            self.reply(200, len(body := json.dumps(rows).encode()), {})
            self.wfile.write(body)
        elif found := self.do_HEAD():
            with found[2].open("rb") as source:
                shutil.copyfileobj(source, self.wfile)
            self.server.downloads.append((self.client_address[0], *found[:2]))

    def log_message(self, *arguments):
        pass


class MockHub(ThreadingHTTPServer):
    """Serves within a `with` block. `url` is the address for HF_ENDPOINT."""

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.commits, self.heads, self.requests, self.downloads = {}, {}, [], []

    def publish(self, name, folder, commit=None):
        """Make a folder's files the repository's newest commit. Returns their paths by name, which may be changed."""
        self.heads[name] = commit or (PINS[name].revision if name in PINS else "a" * 40)
        files = {file.name: file for file in folder.iterdir() if file.is_file()}
        self.commits[name, self.heads[name]] = files
        return files

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


@contextmanager
def mock_hub(cache, host):
    """Serves a local cache. Yields the address, and a list that gains (client, repository, file) with each download."""
    with MockHub(host) as hub:
        for snapshot in Path(cache).glob("models--*/snapshots/*"):
            hub.publish(snapshot.parts[-3].removeprefix("models--").replace("--", "/"), snapshot, snapshot.name)
        yield hub.url, hub.downloads
