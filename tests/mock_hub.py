"""A read-only stand-in for the Hugging Face Hub, which serves the snapshots in a local cache folder."""

import hashlib
import re
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def mock_hub(cache, host):
    """Yields the address for HF_ENDPOINT, and a list that gains (client, repository, file) with each download."""
    files = {
        (snapshot.parts[-3].removeprefix("models--").replace("--", "/"), snapshot.name, file.name): file
        for snapshot in Path(cache).glob("models--*/snapshots/*")
        for file in snapshot.iterdir()
        if file.is_file()
    }
    downloads = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = re.fullmatch(r"/(.+)/resolve/(\w+)/([^/?]+)", self.path)
            key = found.groups() if found else None
            self.send_response(200 if key in files else 404)
            if key in files:
                self.send_header("X-Repo-Commit", key[1])
                self.send_header("ETag", f'"{hashlib.sha1(repr(key).encode()).hexdigest()}"')
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(files[key].stat().st_size if key in files else 0))
            self.end_headers()
            return key

        def do_GET(self):
            if (key := self.do_HEAD()) in files:
                with files[key].open("rb") as source:
                    shutil.copyfileobj(source, self.wfile)
                downloads.append((self.client_address[0], key[0], key[2]))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}:{server.server_port}", downloads
        finally:
            server.shutdown()
