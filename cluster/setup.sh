#!/usr/bin/env bash
# Installs this checkout on a node, with the versions in constraints.txt. It is safe to run again.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
. "$here/env.sh"
venv=$HOME/nocrek-venv
python=${PYTHON:-python3}

# A new machine's own updates hold apt's locks for minutes. DPkg::Lock::Timeout waits for dpkg's, but not for the lists'.
apt_install() {
  sudo -n true || { echo "this node needs $*; install that, or allow sudo without a password" >&2; return 1; }
  local deadline=$((SECONDS + 600))
  until sudo -n apt-get update -qq && sudo -n apt-get -o DPkg::Lock::Timeout=600 install -y -qq "$@"; do
    ((SECONDS < deadline)) || return 1
    sleep 10
  done
}

if [ ! -x "$venv/bin/pip" ]; then
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "nocrek needs Python 3.11 or newer on each node; name one with PYTHON=... in ~/nocrek.env" >&2
    exit 1
  fi
  "$python" -c 'import ensurepip' 2>/dev/null || apt_install "$(basename "$python")-venv"
  "$python" -m venv "$venv"
fi
# On a GPU, some of torch's operations go through Triton, which compiles against Python's headers.
headers=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
if command -v nvidia-smi >/dev/null && command -v apt-get >/dev/null && ! { command -v gcc >/dev/null && [ -f "$headers/Python.h" ]; }; then
  apt_install gcc libc6-dev "$(basename "$python")-dev" || echo "Without them, UpDown and compile=true fail here." >&2
fi
"$venv/bin/pip" install --quiet --constraint "$here/constraints.txt" "$here/.."

line=". '$here/env.sh'"
grep -qsxF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
