"""`nocrek doctor` on hosts that are network namespaces. It needs root and iproute2."""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

from hosts import GATEWAY, make_network, shell
from ray_up import ON_REQUEST, is_isolated, rerun_isolated

pytestmark = ON_REQUEST
START = f"{Path(sys.executable).with_name('ray')} start --num-cpus=1 --object-store-memory=100000000"


def join(number, interface):
    """Start Ray on a new host, with that interface for gloo. It ends with the test's PID namespace."""
    shell(
        f"ip netns add host{number} && ip link add to{number} master lan up type veth peer name eth0 netns host{number}"
    )
    for step in ("link set lo up", "link set eth0 up", f"address add 10.77.0.{number}/24 dev eth0"):
        shell(f"ip -n host{number} {step}")
    start = f"{START} --address={GATEWAY}:6379 --node-ip-address=10.77.0.{number}"
    shell(f"GLOO_SOCKET_IFNAME={interface} ip netns exec host{number} {start} >/tmp/host{number}.log 2>&1")


def doctor():
    started, command = time.monotonic(), [sys.executable, "-m", "nocrek", "doctor", "--address", f"{GATEWAY}:6379"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout, done.stderr, f"{(seconds := time.monotonic() - started):.0f} s", flush=True)
    return [line for line in done.stdout.splitlines() if line.startswith(("FAIL", "warn"))], done.stdout, seconds


def test_a_host_that_is_cut_off_or_has_the_wrong_interface_is_named(tmp_path):
    if not is_isolated():
        return rerun_isolated(__file__, tmp_path)
    make_network()
    shell("mount -t tmpfs tmpfs /run")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")  # Or Ray would look for a cloud's metadata.
    os.environ.update(HOME=str(tmp_path), RAY_USAGE_STATS_ENABLED="0", GLOO_SOCKET_IFNAME="lan")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    shell(f"{START} --head --include-dashboard=false --node-ip-address={GATEWAY} >/tmp/head.log 2>&1")
    join(10, "eth0")
    faults, printed, _ = doctor()
    assert (faults, "an all-reduce by gloo works across 2 nodes" in printed) == ([], True)

    join(11, "eth9")
    (fault,), *_ = doctor()
    assert f"node 10.77.0.11 (interface eth9): an all-reduce by gloo with node {GATEWAY} (interface lan) fails" in fault

    shell("ip link set to10 down && ip link set to11 down")
    faults, _, seconds = doctor()
    assert any("node 10.77.0.10" in fault for fault in faults) and seconds < 60
