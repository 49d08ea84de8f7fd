"""A stand-in for the Hugging Face Hub. Uploads come inside their commit: it has no LFS or Xet storage."""

import base64
import hashlib
import json
import re
import shutil
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from nocrek.common.hub import PINS

TOKEN = "hf_mock"


class _Handler(BaseHTTPRequestHandler):
    def reply(self, status, length, headers):
        self.server.requests.append(self.path)
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def reply_json(self, value, status=200, **headers):
        self.reply(status, len(body := json.dumps(value).encode()), headers)
        self.wfile.write(body)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply_json({"error": "Invalid credentials"}, 401)
        if self.path == "/api/repos/create":
            name = "{organization}/{name}".format(**json.loads(body))
            status = 409 if name in hub.visibility else 200
            hub.visibility.setdefault(name, json.loads(body)["visibility"])
            self.reply_json({"url": f"{hub.url}/{name}"}, status)
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            self.reply_json({"files": [file | {"uploadMode": "regular", "shouldIgnore": False} for file in files]})
        elif found := re.fullmatch(r"/api/models/(.+)/commit/main", self.path):
            name, commit = found[1], hashlib.sha1(body).hexdigest()
            (folder := Path(hub.uploads.name, commit)).mkdir(exist_ok=True)
            for file in (line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"):
                (folder / file["path"]).write_bytes(base64.b64decode(file["content"]))
            earlier = hub.commits.get((name, hub.heads.get(name)), {})
            hub.commits[name, commit] = earlier | hub.publish(name, folder, commit)
            self.reply_json({"commitUrl": f"{hub.url}/{name}/commit/{commit}", "commitOid": commit})
        else:
            self.reply_json({})  # The check of a card.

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
            self.reply_json(rows)
        elif info := re.match(r"/api/models/([^/?]+/[^/?]+)(?:/revision/(\w+))?", self.path):
            commit = self.server.heads.get(info[1]) if info[2] in (None, "main") else info[2]
            if (info[1], commit) not in self.server.commits:
                return self.reply_json({}, 404, **{"X-Error-Code": "RepoNotFound"})
            self.reply_json({"id": info[1], "sha": commit})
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
        self.visibility, self.uploads = {}, tempfile.TemporaryDirectory()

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
        self.uploads.cleanup()


@contextmanager
def mock_hub(cache, host):
    """Serves a local cache. Yields the address, and a list that gains (client, repository, file) with each download."""
    with MockHub(host) as hub:
        for snapshot in Path(cache).glob("models--*/snapshots/*"):
            hub.publish(snapshot.parts[-3].removeprefix("models--").replace("--", "/"), snapshot, snapshot.name)
        yield hub.url, hub.downloads
