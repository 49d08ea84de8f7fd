"""Brings cluster/on-premises.yaml up on two hosts made of namespaces, with MinIO's bucket `work`."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import boto3
import pytest
import yaml
from hosts import GATEWAY, UNSHARE, Host, make_network, shell
from servers import eventually

from benchmarks.minio_server import Minio

ROOT = Path(__file__).parents[1]
_REQUEST = "NOCREK_TEST_RAY_UP"
ON_REQUEST = pytest.mark.skipif(not os.environ.get(_REQUEST), reason=f"runs on request, with {_REQUEST}=1")


def is_isolated():
    return os.environ.get(_REQUEST) == "inside"


def rerun_isolated(file, folder):
    """Ray's commands end every Ray process that they can see, so the launcher too gets namespaces of its own."""
    inside = f"mount --bind {folder} /tmp && ip link set lo up && {sys.executable} -m pytest -s --tb=short {file}"
    environment = os.environ | {_REQUEST: "inside"}
    assert subprocess.run([*UNSHARE, "bash", "-c", f"{inside}; exit $?"], env=environment).returncode == 0


def _offline_venv(host):
    """The hosts reach no package index, so theirs borrows this one's packages. setup.sh adds nocrek."""
    host.run(f"{sys.executable} -m venv ~/nocrek-venv && ~/nocrek-venv/bin/pip uninstall -qy setuptools")
    venv = host.folder / "home/nocrek-venv"
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (venv / "bin/ray").write_text("#!/mnt/nocrek-venv/bin/python\nfrom ray.scripts.scripts import main\nmain()\n")
    (venv / "bin/ray").chmod(0o755)


def two_hosts(stack, folder, monkeypatch):
    """Start the network, MinIO and the hosts, and change to a copy of the checkout. Returns the head and the worker."""
    make_network()
    minio = Minio(shutil.which("minio"), folder, GATEWAY)
    minio.start()
    stack.callback(minio.kill)
    programs = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    settings = {"AWS_ENDPOINT_URL": minio.url, "HOME": folder, "PATH": programs, "RAY_UP_enable_autoscaler_v2": 0}
    for name, value in (settings | {"RAY_USAGE_STATS_ENABLED": 0, "RAY_AUTH_MODE": "token"}).items():
        monkeypatch.setenv(name, str(value))
    boto3.client("s3").create_bucket(Bucket="work")

    shell(f"mkdir {folder}/.ssh {folder}/checkout && ssh-keygen -q -t ed25519 -N '' -f {folder}/.ssh/nocrek")
    shell(f"git ls-files -co --exclude-standard | tar -cT - --ignore-failed-read | tar -xC {folder}/checkout", cwd=ROOT)
    monkeypatch.chdir(folder / "checkout")
    Path("cluster/constraints.txt").write_text("")
    hosts = [Host(number, folder / f"host{number}", folder / ".ssh/nocrek") for number in (10, 11)]
    for host in hosts:
        stack.callback(host.stop)
        _offline_venv(host)
    return hosts


def ray_up(hosts, folder, **variables):
    """Write hosts.yaml, and wait until both hosts run Ray. `variables` go into each node's environment."""
    head, worker = hosts
    variables |= {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "NOCREK_ENCODER"))}
    variables |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    variables |= {"NOCREK_RAY_OPTIONS": "--num-cpus=2 --object-store-memory=500000000"}
    (folder / "nocrek.env").write_text("".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()))
    config = yaml.safe_load(Path("cluster/on-premises.yaml").read_text())
    config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / ".ssh/nocrek")}
    Path("hosts.yaml").write_text(yaml.safe_dump(config))
    shell("ray up --yes hosts.yaml")
    eventually(lambda: worker.processes("raylet/raylet"), 600, pause=2)
    time.sleep(5)  # It registers with the head.


def on_head(command, seconds=900):
    return shell(f"ray exec hosts.yaml {shlex.quote(command)}", seconds)
