"""The checks that `nocrek doctor` runs on each node. The module is sent by value, since a node may lack nocrek."""

import hashlib
import os
import platform
import shutil
import socket
import sysconfig
import uuid
from contextlib import suppress
from datetime import timedelta
from importlib import metadata, util
from pathlib import Path
from typing import Any

_PACKAGES = ("nocrek", "ray", "torch", "deepspeed", "transformers", "pyarrow")


def versions() -> dict[str, str]:
    found = {"Python": ".".join(platform.python_version_tuple()[:2]), **dict.fromkeys(_PACKAGES, "missing")}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name).partition("+")[0]  # A CPU head may have another build of torch.
    # Two checkouts have the same version number.
    if (spec := util.find_spec("nocrek")) and spec.origin:
        code = b"".join(file.read_bytes() for file in sorted(Path(spec.origin).parent.rglob("*.py")))
        found["nocrek"] += f" ({hashlib.sha256(code).hexdigest()[:8]})"
    return found


def gpus() -> list[str]:
    """The names of the GPUs that torch can use."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # Ray may hide them from a task that asked for none.
        del os.environ["CUDA_VISIBLE_DEVICES"]
    with suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            return [torch.cuda.get_device_name(number) for number in range(torch.cuda.device_count())]
    return []


def bucket_fault(path: str, endpoint: str | None, region: str) -> str:
    """Try each S3 right that nocrek needs on "bucket/prefix". Returns the first failure, or an empty text."""
    bucket, _, prefix = path.partition("/")
    key = {"Bucket": bucket, "Key": f"{prefix}/.doctor-{uuid.uuid4().hex}".lstrip("/")}
    needs = "boto3"
    try:
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=4, read_timeout=8, retries={"total_max_attempts": 2})
        client = boto3.Session().client("s3", endpoint_url=endpoint, region_name=region, config=config)
        needs = "s3:ListBucket"
        client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1)
        needs = "s3:PutObject"
        client.put_object(**key, Body=b"first")
        try:
            needs = "s3:GetObject"
            client.get_object(**key)["Body"].read()
            with suppress(client.exceptions.ClientError):
                client.put_object(**key, Body=b"second", IfNoneMatch="*")
                return "the server ignores conditional writes, which a knowledge store relies on"
        finally:
            before, needs = needs, "s3:DeleteObject"
            client.delete_object(**key)
            needs = before
    except Exception as error:  # Whatever it is, it is the finding.
        return f"{needs} fails ({str(error).splitlines()[0][:200]})"
    return ""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def all_reduce(backend: str, host: str, port: int, size: int, seconds: int, rank: int) -> None:
    """Take part in one all-reduce. Raises if it fails."""
    device = "cuda" if backend == "nccl" and gpus() else "cpu"
    import torch
    import torch.distributed as dist

    timeout = timedelta(seconds=seconds)
    store = dist.TCPStore(host, port, size, is_master=rank == 0, timeout=timeout)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
    ones = torch.ones(2**18, device=device)  # Many packets long, so that a wrong MTU shows too.
    dist.all_reduce(ones)
    if not ones.eq(size).all():
        raise RuntimeError("the sum is wrong")
    dist.destroy_process_group()


def examine(bucket: tuple[str, str | None, str] | None) -> dict[str, Any]:
    tools = {"gcc": shutil.which("gcc"), "Python.h": Path(sysconfig.get_path("include"), "Python.h").exists()}
    return {
        "versions": versions(),
        "gpus": gpus(),
        "lacks": [name for name, found in tools.items() if not found],
        "interfaces": {name: os.environ.get(f"{name.upper()}_SOCKET_IFNAME", "not set") for name in ("gloo", "nccl")},
        "bucket": bucket_fault(*bucket) if bucket else "",
    }
