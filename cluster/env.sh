# A node's environment. setup.sh has every shell read it, so that `ray exec` and `ray down` find their programs.
export PATH=$HOME/nocrek-venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0
if [ -f "$HOME/nocrek.env" ]; then
  set -a
  . "$HOME/nocrek.env"
  set +a
fi
