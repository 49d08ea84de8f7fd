import hashlib
import io
import json
import random
import re
import shlex
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml
from PIL import Image

from nocrek.common.storage import Location
from nocrek.data.catalog import Dataset

CONTENT = random.Random(0).randbytes(400_000)


@pytest.fixture
def site():
    """Serves `files`. It breaks off the first `cuts` replies, and follows Range only if `ranges`."""

    class Files(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in server.files:
                return self.send_error(404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * server.ranges
            server.starts.append(start)
            body = server.files[self.path][start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            server.cuts -= 1
            self.wfile.write(body[: len(body) // 2] if server.cuts >= 0 else body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            files.writestr("notes/a.bin", CONTENT)
        server.files, server.cuts, server.ranges, server.starts = {"/a.zip": archive.getvalue()}, 0, True, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(cli, tmp_path):
    def run(*files):
        (tmp_path / "set.yaml").write_text(
            yaml.safe_dump({"credit": "Test", "files": files, "prepare": ["{folder}/a"]})
        )
        return cli("download", tmp_path / "set.yaml", "--output", tmp_path / "my data")

    return run


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes_and_is_done_once(site, download, tmp_path, ranges):
    site.cuts, site.ranges = 2, ranges
    file = {"url": f"{site.url}/a.zip", "checksum": f"md5:{hashlib.md5(site.files['/a.zip']).hexdigest()}"}
    status, output, _ = download(file)
    assert (status, (tmp_path / "my data/notes/a.bin").read_bytes()) == (0, CONTENT)
    assert shlex.split(output.splitlines()[-1]) == ["nocrek", "prepare", f"{tmp_path}/my data/a"]
    assert (download(file)[0], len(site.starts), site.starts[2] > site.starts[1] > 0) == (0, 3, ranges)


def test_a_wrong_or_damaged_file_is_discarded(site, download, tmp_path):
    assert "not 00" in download({"url": f"{site.url}/a.zip", "checksum": "sha256:00"})[2]
    site.files["/a.zip"] = site.files["/a.zip"].replace(CONTENT[999:1020], bytes(21))
    assert "damaged" in download({"url": f"{site.url}/a.zip"})[2]
    assert "404" in download({"url": f"{site.url}/b.zip"})[2]
    assert not list(tmp_path.glob("my data/a.zip*"))


@pytest.mark.parametrize(("name", "status"), [("p.jpg", 0), ("../../p.jpg", 1)])
def test_listed_photos_go_into_their_folder(site, download, tmp_path, name, status):
    Image.new("RGB", (9, 9)).save(photo := io.BytesIO(), "JPEG")
    listing = {"images": [{"coco_url": f"{site.url}/p.jpg", "file_name": name}]}
    site.files |= {"/p.jpg": photo.getvalue(), "/val.json": json.dumps(listing).encode()}
    assert download({"url": f"{site.url}/val.json", "photos_into": "val"})[0] == status
    assert list(tmp_path.rglob("p.jpg")) == [tmp_path / "my data/val/p.jpg"][status:]


def test_photos_that_are_bad_at_the_source_are_reported_and_tried_again(site, download, tmp_path):
    Image.frombytes("L", (99, 99), CONTENT).save(photo := io.BytesIO(), "JPEG")
    whole, listed = photo.getvalue(), {"url": f"{site.url}/val.json", "photos_into": "val"}
    images = [{"coco_url": f"{site.url}/{name}", "file_name": name} for name in ("cut.jpg", "gone.jpg", "good.jpg")]
    site.files["/val.json"] = json.dumps({"images": images}).encode()
    assert "none of the 3 photo(s) can be used" in download(listed)[2]
    site.files |= {"/cut.jpg": whole[:2000], "/good.jpg": whole}
    status, output, messages = download(listed, {"url": f"{site.url}/a.zip"})
    assert (status, output.split()[-1], (tmp_path / "my data/notes").exists()) == (0, "--skip-bad", True)
    assert re.search(r"2 photo.*\n.*cut\.jpg.*truncated.*\n.*gone\.jpg.*404", messages)
    assert sorted(file.name for file in tmp_path.glob("my data/val/*")) == ["cut.jpg.damaged", "good.jpg"]
    site.files |= {"/cut.jpg": whole, "/gone.jpg": whole}
    status, output, messages = download(listed)
    assert (status, "--skip-bad" in output, messages) == (0, False, "")


@pytest.mark.parametrize("name", ["held-out-coco", "karpathy-coco", "nocaps"])
def test_the_definitions_give_commands_that_parse(cli, tmp_path, name):
    for line in Dataset.read(Location.parse(Path(__file__).parents[2] / f"datasets/{name}.yaml")).prepare:
        assert "no such file" in cli("prepare", *shlex.split(line.format(folder=tmp_path)))[2]
