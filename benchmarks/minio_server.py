"""A real S3 server of one's own, for benchmarks and tests. It takes its keys from the AWS_ variables."""

import http.client
import os
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from nocrek.cluster.ports import free_port

_START_SECONDS = 120


class Minio:
    """A MinIO process on a free local port. Started again, it has the same objects and address."""

    def __init__(self, program: str, folder: Path, host: str = "127.0.0.1") -> None:
        self._address = f"{host}:{free_port(host)}"
        self._program, self._folder, self.url = program, folder, f"http://{self._address}"

    def start(self) -> None:
        environment = os.environ | {
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "HOME": str(self._folder),
        }
        command = [self._program, "server", "--quiet", "--address", self._address, str(self._folder / "data")]
        self._process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and self._process.poll() is None:
            with suppress(OSError), closing(http.client.HTTPConnection(self._address, timeout=10)) as connection:
                connection.request("GET", "/minio/health/cluster")
                if connection.getresponse().status == http.client.OK:
                    return
            time.sleep(0.2)
        raise RuntimeError("MinIO did not start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
