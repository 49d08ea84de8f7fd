#!/usr/bin/env bash
# Installs this checkout on a node, with the versions in constraints.txt. It is safe to run again.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
. "$here/env.sh"
venv=$HOME/nocrek-venv
python=${PYTHON:-python3}

if [ ! -x "$venv/bin/pip" ]; then
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "nocrek needs Python 3.11 or newer on each node; name one with PYTHON=... in ~/nocrek.env" >&2
    exit 1
  fi
  if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    # A new machine's own updates hold the lock for minutes.
    sudo -n apt-get -o DPkg::Lock::Timeout=600 update -qq
    sudo -n apt-get -o DPkg::Lock::Timeout=600 install -y -qq "$(basename "$python")-venv"
  fi
  "$python" -m venv "$venv"
fi
"$venv/bin/pip" install --quiet --constraint "$here/constraints.txt" "$here/.."

line=". '$here/env.sh'"
grep -qsxF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
