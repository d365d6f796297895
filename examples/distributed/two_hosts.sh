#!/bin/sh
# Runs train.py over two hosts, which are network namespaces joined by a virtual cable. They exist
# only within this script, and need no root.
#
#   GRAFT_DEVICE=sim examples/distributed/two_hosts.sh
set -eu
[ "${1:-}" = inside ] || exec unshare --map-root-user --net --mount sh "$0" inside
PATH=$PATH:/usr/sbin:/sbin

mount -t tmpfs none /run # For the names of the namespaces.
ip link add cable0 type veth peer name cable1
for node in 0 1; do
  ip netns add host$node
  ip link set cable$node netns host$node
  ip -n host$node address add 192.0.2.$((node + 1))/24 dev cable$node
  ip -n host$node link set cable$node up
  ip -n host$node link set lo up
done

# On real machines, this is all that each one runs.
on_host() {
  ip netns exec "host$1" env GLOO_SOCKET_IFNAME="cable$1" \
    torchrun --nnodes 2 --node-rank "$1" --nproc-per-node 1 --master-addr 192.0.2.1 \
    "$(dirname "$0")/train.py"
}
on_host 1 &
on_host 0
wait $!
