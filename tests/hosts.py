"""Hosts made of namespaces, each with its own processes, network, home and /tmp, and reached by ssh."""

import shlex
import shutil
import socket
import subprocess
from contextlib import suppress

import psutil
from servers import eventually

UNSHARE = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
GATEWAY = "10.77.0.1"


def shell(command, seconds=900, **options):
    """Shows the output as it comes, and returns it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["timeout", str(seconds), "sh", "-c", command], text=True, **pipes, **options) as process:
        lines = [print(line, end="", flush=True) or line for line in process.stdout]
    assert process.returncode == 0, command
    return "".join(lines)


def make_network():
    """A bridge that leads nowhere. The caller must be in a network namespace of its own."""
    assert "default" not in shell("ip route")
    shell(f"ip link add name lan type bridge && ip address add {GATEWAY}/24 dev lan && ip link set lan up")


class Host:
    def __init__(self, number, folder, key):
        self.address, self.folder, self._key = f"10.77.0.{number}", folder, key
        for name in ("home/.ssh", "tmp"):
            (folder / name).mkdir(parents=True)
        shutil.copy(f"{key}.pub", folder / "home/.ssh/authorized_keys")
        (folder / "home/.profile").write_text(". ~/.bashrc\n")
        (folder / "home/.bashrc").write_text("")
        (folder / "home/ray_bootstrap_config.yaml").write_text("{}\n")  # Or Ray would look for a cloud's metadata.
        (folder / "passwd").write_text("root:*:0:0::/mnt:/bin/bash\nsshd:*:101:65534::/run/sshd:/bin/false\n")
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 host{number}\n")  # As on Debian.
        shell(f"ssh-keygen -q -t ed25519 -N '' -f {folder}/home/host_key")
        start = f"""
            set -e; hostname host{number}; cd {folder}
            mount --bind passwd /etc/passwd; mount --bind hosts /etc/hosts; mount --bind home /mnt
            mount -t tmpfs tmpfs /run; mkdir /run/sshd; mount -t tmpfs tmpfs /dev/shm; mount --bind tmp /tmp; cd /
            until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
            ip link set lo up; ip address add {self.address}/24 dev eth0; ip link set eth0 up
            ip route add default via {GATEWAY}
            /usr/sbin/sshd -D -f /dev/null -h /mnt/host_key -o StrictModes=no -o ListenAddress={self.address} & wait
        """
        self._process = subprocess.Popen([*UNSHARE, "bash", "-c", start])
        (self._first,) = eventually(psutil.Process(self._process.pid).children)
        shell(f"ip link add name to{number} master lan up type veth peer name eth0 netns {self._first.pid}")
        eventually(self._answers)

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.address, 22)) == 0

    def run(self, command):
        options = f"-i {self._key} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"
        return shell(f"ssh {options} root@{self.address} {shlex.quote(command)}")

    def processes(self, part):
        found = []
        for child in self._first.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] if part in " ".join(child.cmdline()) else []
        return found

    def stop(self):
        self._process.kill()
        self._process.wait()
