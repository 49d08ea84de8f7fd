"""The real routes, actor and replica on a loopback port, in the test's own process and without Ray."""

import asyncio
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
import uvicorn
from ray import serve
from servers import Server, eventually

from nocrek.serving.access import Access
from nocrek.serving.application import located
from nocrek.serving.deployments import actor, replica
from nocrek.serving.http.ingress import make_api
from nocrek.serving.http.proxy import Throttle
from nocrek.serving.settings import BATCH, ServerSettings

_CONTEXT = SimpleNamespace(
    replica_id=SimpleNamespace(unique_id="local"), _deployment_config=SimpleNamespace(max_ongoing_requests=1000)
)


class Handle:
    """Stands for Serve's handle to a deployment. Values are pickled on their way, as they are between processes."""

    def __init__(self, deployment):
        self._deployment = deployment

    def __getattr__(self, name):
        async def remote(*arguments):
            result = await getattr(self._deployment, name)(*pickle.loads(pickle.dumps(arguments)))
            return pickle.loads(pickle.dumps(result))

        return SimpleNamespace(remote=remote, deployment_name=type(self._deployment).__name__)


@contextmanager
def serving_locally(model=None, knowledge=None, token="", **options):
    settings = located(ServerSettings(model=model and str(model), knowledge=knowledge, device="cpu", **options))
    threads, web = torch.get_num_threads(), uvicorn.Server(uvicorn.Config(None, log_level="error", lifespan="off"))

    class Captioning(replica.Captioning):  # A queue of batches belongs to one class, and to one event loop.
        _batched = serve.batch(max_batch_size=BATCH)(replica.Captioning._batched.__wrapped__)  # noqa: SLF001

    async def run(port):
        knowledge = Handle(actor.Knowledge(settings, threads))
        access = Access.listening_on("127.0.0.1", token, settings.allow_host)
        replicas = Handle(Captioning(settings, threads, knowledge))
        web.config.app = Throttle(make_api(replicas, knowledge, access, settings))
        await web.serve([port])

    with (
        mock.patch.object(actor, "listen_on_this_node_only"),
        mock.patch.object(replica, "listen_on_this_node_only"),
        mock.patch.object(serve, "get_replica_context", return_value=_CONTEXT),
        socket.create_server(("127.0.0.1", 0)) as port,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(asyncio.run, run(port))
        try:
            eventually(lambda: web.started or (running.done() and running.result()), 300, pause=0.02)
            yield Server(None, f"http://127.0.0.1:{port.getsockname()[1]}", token)
        finally:
            web.should_exit = web.force_exit = True
            torch.set_num_threads(threads)  # A replica's lanes change it for the whole process.
