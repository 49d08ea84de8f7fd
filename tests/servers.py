"""A real `nocrek serve` process, for the tests that talk to one."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.parse import quote

import psutil
import requests


def eventually(check, seconds=120, pause=0.2):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(requests.ConnectionError):
            if result := check():
                return result
        assert time.monotonic() < deadline, f"not within {seconds} seconds"
        time.sleep(pause)


class Server:
    def __init__(self, process, url, token=""):
        self.process, self.url, self.token = process, url, token

    def ask(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            session.headers["Authorization"] = f"Bearer {self.token}" if self.token else None
            return session.request(method, self.url + path, timeout=150, **options)

    def get(self, path, **query):
        reply = self.ask("GET", path, params=query)
        assert reply.ok, reply.text
        return reply.json()

    def entry(self, method, name, **options):
        return self.ask(method, f"/v1/knowledge/{quote(name, safe='')}", **options)

    def caption(self, photo, **query):
        return self.ask("POST", "/v1/captions", data=photo, params=query)

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def replicas(self, deployment):
        found = []
        for child in self.family():
            with suppress(psutil.NoSuchProcess):
                found += [child] if f"ServeReplica:nocrek:{deployment}" in " ".join(child.cmdline()) else []
        return found

    def stop(self, number):
        """Signals the process group, as a terminal does. Returns the status, and the processes that stayed."""
        family = self.family()
        (os.kill if number == signal.SIGTERM else os.killpg)(self.process.pid, number)
        status = self.process.wait(90)
        left = []
        for child in psutil.wait_procs(family, timeout=5 if number == signal.SIGKILL else 15)[1]:
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_ZOMBIE:
                    left.append(child.name())
                    child.kill()
        return status, left


@contextmanager
def running(command, url=None, **environment):
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True, "env": os.environ | environment}
    with subprocess.Popen([str(part) for part in command], **options) as process:
        server = Server(process, url, environment.get("NOCREK_TOKEN", ""))
        try:
            if url is None:
                server.url = next(line for line in process.stdout if line.startswith("Serving on")).split()[2]
            yield server
        finally:
            if process.poll() is None:
                server.stop(signal.SIGTERM)


def serving(*arguments, **environment):
    return running([sys.executable, "-m", "nocrek", "serve", "--port", 0, *arguments], **environment)
