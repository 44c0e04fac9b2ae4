#!/usr/bin/env bash
# Makes sure that the tests find HAProxy, dnsmasq, Unbound and nats-server. One that is not installed is unpacked from
# the distribution's package into .tools, which needs no root.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .tools/bin
# Without links, so that a wrapper outlives one of several checkouts that share the folder.
tools=$(cd .tools && pwd -P)

# To Unbound, -v means verbose, and would start a server.
works() {
  local version=-v
  [[ $1 != */unbound ]] || version=-V
  [[ -x $1 ]] && env -i "$1" "$version" &>/dev/null
}

# unpack PACKAGE PROGRAM: the package and those of its libraries that are not installed, behind a wrapper.
unpack() (
  prefix=$tools/$1
  type -P apt-get dpkg-deb >/dev/null || return 1
  echo "Unpacking $1 into .tools" >&2
  rm -rf "$prefix" "${tools:?}/bin/$2"
  mkdir -p "$prefix" && cd "$prefix" || return 1
  mapfile -t libraries < <(apt-get --simulate --no-install-recommends install "$1" | awk '/^Inst lib/ { print $2 }')
  apt-get download -qq "$1" "${libraries[@]}" >&2 || return 1
  for archive in *.deb; do
    dpkg-deb --extract "$archive" . && rm "$archive" || return 1
  done
  path=$(printf '%s:' "$prefix"/{usr/,}lib/*-linux-*)
  printf '#!/bin/bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "${path%:}" "$prefix/usr/sbin/$2" >"$tools/bin/$2"
  chmod +x "$tools/bin/$2"
)

for pair in haproxy:haproxy dnsmasq-base:dnsmasq unbound:unbound nats-server:nats-server; do
  package=${pair%:*} program=${pair#*:}
  link=$tools/bin/$program
  works "$link" && continue
  rm -f "$link"
  found=$(PATH=$PATH:/usr/sbin:/usr/local/sbin type -P "$program") || true
  if works "$found"; then
    ln -s "$found" "$link"
  elif ! unpack "$package" "$program" || ! works "$link"; then
    echo "The tests need $program. Install it; on Debian: apt-get update && apt-get install $package" >&2
    exit 1
  fi
done
