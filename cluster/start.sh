#!/usr/bin/env bash
# Starts Ray on a node: `start.sh head`, or `start.sh worker HEAD_ADDRESS`. NOCREK_RAY_OPTIONS adds flags.
set -euo pipefail
. "$(dirname "$0")/env.sh"
ulimit -n "$(ulimit -Hn)"
ray stop

# gloo would go by the host's name, which on Debian and Ubuntu is a loopback address.
# NCCL would take the first interface that it finds, which may be a bridge or a VPN.
address=$(python -c 'import ray.util; print(ray.util.get_node_ip_address())')
interface=$(ip -o address show to "$address" | awk 'NR == 1 {print $2}')
export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$interface}
export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-=$interface} # With "=", NCCL takes the name whole, not as a prefix.

read -ra options <<<"${NOCREK_RAY_OPTIONS:-}"
if [ "$1" = head ]; then
  ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml "${options[@]}"
else
  ray start --address="$2:6379" "${options[@]}"
fi
