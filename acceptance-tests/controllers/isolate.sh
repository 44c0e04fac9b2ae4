#!/usr/bin/env bash
# Usage: isolate.sh 'CONTROLLER...' COMMAND...
# Runs the scenarios' command with these real controllers in place of their stand-ins. They listen on fixed ports and
# read fixed paths, so it runs in a network and a mount namespace of its own, with no route out. It needs root.
set -euo pipefail

if [[ $1 != --inside ]]; then
  exec unshare --net --mount "$0" --inside "$@"
fi
export HARMONY_CONTROLLERS=$2
shift 2

ip link set lo up
# One server answers for every pod.
ip route add local 10.244.0.0/16 dev lo

# OLM's package server reads its credentials from /run. The harness starts the name server.
mount -t tmpfs tmpfs /run
echo 'nameserver 127.0.0.1' >/run/resolv.conf
resolver=$(realpath -m /etc/resolv.conf)
[[ $resolver != /run/* ]] || { mkdir -p "${resolver%/*}" && touch "$resolver"; }
mount --bind /run/resolv.conf "$resolver"

exec "$@"
