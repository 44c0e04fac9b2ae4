#!/usr/bin/env bash
# Usage: tools.sh [test|node|postgres|controllers|argocd|serving|lint]
# Links the tools for a job into .tools/bin: those on PATH that work and are new enough, else pinned ones.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools/bin"

# conda-forge package, pinned version, oldest usable version, programs
test_tools=(
  'opentofu 1.11.5 1.11 tofu'
  'terraform 1.15.5 1.14 terraform'
  'etcd 3.4.16 3.4 etcd'
  'kubernetes-helm 4.2.0 3.14 helm'
  'kubernetes-client 1.34.3 1.34 kubectl'
  'kubernetes-server 1.34.3 1.34 kube-apiserver kube-controller-manager kube-scheduler'
)
node_tools=('kubernetes-node 1.34.3 1.34 kubelet kube-proxy' 'coredns 1.8.4 1.8 coredns')
case ${1:-test} in
  test | controllers | argocd | serving) wanted=("${test_tools[@]}") ;;
  node | postgres) wanted=("${test_tools[@]}" "${node_tools[@]}") ;;
  lint) wanted=('shellcheck 0.11.0 0.9 shellcheck' 'actionlint 1.7.12 1.7 actionlint') ;;
  *) echo "usage: $0 [test|node|postgres|controllers|argocd|serving|lint]" >&2 && exit 2 ;;
esac

empty=$(mktemp -d)
trap 'rm -rf "$empty"' EXIT

# usable FILE OLDEST: whether FILE runs as the tests run it, with an empty HOME, and reports at least that version.
usable() {
  local args=(--version) said
  [[ -x $1 ]] || return 1
  # Version managers put scripts on PATH, which pick or download a version by HOME and working directory.
  [[ $(head -c 2 "$1" | tr -d '\0') != '#!' ]] || return 1
  [[ ${1##*/} != kubectl ]] || args=(version --client)
  [[ ${1##*/} != helm ]] || args=(version --short)
  said=$(cd "$empty" && env -i HOME="$empty" PATH="$PATH" CHECKPOINT_DISABLE=1 "$1" "${args[@]}" 2>/dev/null </dev/null) ||
    return 1
  # OpenTofu is often installed under Terraform's name, which would leave Terraform untested.
  [[ ${1##*/} != terraform || $said == Terraform* ]] || return 1
  # The Google Cloud SDK's kubectl asks the cluster for its version and then runs another kubectl.
  [[ $said != *dispatcher* ]] || return 1
  [[ $said =~ ([0-9]+)\.([0-9]+)\.[0-9]+ ]] || return 1
  ((BASH_REMATCH[1] * 1000 + BASH_REMATCH[2] >= ${2%.*} * 1000 + ${2#*.}))
}

# on_path PROGRAM: its file, not counting our own links, which the sandbox's env puts on PATH.
on_path() {
  type -aP "$1" | grep -vF "$tools/" | head -n 1 || true
}

install_package() {
  local conda
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  if [[ -z $conda ]]; then
    echo "$1 is missing from PATH or too old, and installing it needs micromamba, mamba or conda." >&2
    exit 1
  fi
  echo "Installing $1 $2 from conda-forge into .tools" >&2
  rm -rf "$3"
  "$conda" create --yes --quiet --prefix "$3" --override-channels --channel conda-forge "$1=$2" >&2 </dev/null
  touch "$3/complete"
}

for line in "${wanted[@]}"; do
  read -r package pinned oldest rest <<<"$line"
  read -ra programs <<<"$rest"
  prefix=$tools/$package-$pinned

  # A package's programs all come from one place, so that their versions agree.
  source=path
  for program in "${programs[@]}"; do
    usable "$(on_path "$program")" "$oldest" || source=pinned
  done
  [[ $source == path || -e $prefix/complete ]] || install_package "$package" "$pinned" "$prefix"
  for program in "${programs[@]}"; do
    file=$prefix/bin/$program
    [[ $source == pinned ]] || file=$(on_path "$program")
    [[ $(readlink "$tools/bin/$program") == "$file" ]] || ln -sf "$file" "$tools/bin/$program"
  done
done

# pinned PACKAGE VERSION
pinned() {
  [[ -e $tools/$1-$2/complete ]] || install_package "$1" "$2" "$tools/$1-$2"
}

# The peer of the benchmark and the migration test. acceptance-tests/src/providers.rs names the version.
[[ ${1:-} == lint ]] || pinned terraform-provider-kubernetes 3.1.0

# find_go: a Go that can fetch a newer toolchain, which it does from 1.21 on.
find_go() {
  local go have pinned=1.26.3
  go=$(on_path go)
  have=$(cd "$empty" && "$go" env GOVERSION 2>/dev/null) || have=go0
  if ! printf '%s\n' go1.21 "$have" | sort --version-sort --check=quiet; then
    pinned go-nocgo "$pinned"
    go=$tools/go-nocgo-$pinned/bin/go
  fi
  echo "$go"
}

# Built statically, since the operator copies itself into each PostgreSQL container.
install_operator() {
  local prefix=$tools/cloudnative-pg-$1
  [[ ! -x $prefix/manager ]] || return 0
  echo "Building CloudNativePG $1 into .tools, which takes a few minutes" >&2
  GOBIN=$prefix GOTOOLCHAIN=${GOTOOLCHAIN:-auto} CGO_ENABLED=0 \
    "$(find_go)" install "github.com/cloudnative-pg/cloudnative-pg/cmd/manager@v$1"
}

# build_module MODULE TOOLCHAIN PACKAGE...: builds programs of a module in acceptance-tests/controllers, whose go.mod pins
# their versions. They are not optimized, which saves minutes of compiling.
build_module() {
  local module=$PWD/acceptance-tests/controllers/$1 prefix=$tools/controllers-$1 sources
  sources=$(find "$module" -type f -print0 | sort -z | xargs -0 cat | sha256sum)
  if [[ $(cat "$prefix/complete" 2>/dev/null) != "$sources" ]]; then
    echo "Building $1 into .tools, which takes a few minutes" >&2
    GOTOOLCHAIN=$2 CGO_ENABLED=0 "$(find_go)" -C "$module" build -buildvcs=false -tags containers_image_openpgp \
      -gcflags='all=-N -l' -ldflags='-s -w' -o "$prefix/bin/" "${@:3}"
    echo "$sources" >"$prefix/complete"
  fi
}

# Its `gc` subcommand checks a desired state without NetworkManager.
install_nmstatectl() {
  local prefix=$tools/nmstatectl-$1
  if [[ ! -x $prefix/bin/nmstatectl ]]; then
    echo "Building nmstatectl $1 into .tools" >&2
    env -u CARGO_TARGET_DIR cargo install --quiet --debug --no-default-features --features gen_conf --root "$prefix" "nmstatectl@$1"
  fi
  ln -sf "$prefix/bin/nmstatectl" "$tools/bin/"
}

[[ ${1:-} != lint ]] || ln -sf "$(find_go)" "$tools/bin/go"

# The plugin's sidecar runs Barman's programs. Their bytecode must stay valid although an image has no file times.
install_backup_plugin() {
  local prefix=$tools/plugin-barman-cloud-$1
  [[ ! -e $prefix/complete ]] || return 0
  install_package python 3.13 "$prefix"
  rm "$prefix/complete"
  "$prefix/bin/pip" install --quiet --root-user-action=ignore psycopg2-binary==2.9.12 python-dateutil boto3==1.43.56
  "$prefix/bin/pip" install --quiet --root-user-action=ignore --no-deps "barman==$2"
  "$prefix/bin/python" -m compileall -qq -f --invalidation-mode unchecked-hash -x '/(pip|tests?)/' "$prefix/lib"
  echo "Building the Barman Cloud plugin $1 into .tools, which takes a few minutes" >&2
  GOBIN=$prefix GOTOOLCHAIN=${GOTOOLCHAIN:-auto} CGO_ENABLED=0 "$(find_go)" install -gcflags='all=-N -l' -ldflags='-s -w' \
    "github.com/cloudnative-pg/plugin-barman-cloud/cmd/manager@v$1"
  touch "$prefix/complete"
}

# Fails on another distribution.
debian_mirror() {
  # shellcheck disable=SC2016 # apt expands it
  grep -m 1 '/debian/$' <<<"$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 2>/dev/null)"
}

# unpack_debian RELEASE PACKAGE LIBRARY...: unpacks a package of another Debian release with its libraries, and installs
# nothing.
unpack_debian() {
  local prefix=$tools/$2-$1 apt=$empty/apt-$2 mirror package
  local options=(-qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$apt" -o "Dir::State::Lists=$apt/lists"
    -o "Dir::Cache=$apt" -o Dir::State::Status=/dev/null -o APT::Sandbox::User=root)
  [[ ! -e $prefix/complete ]] || return 0
  echo "Unpacking $2 from Debian $1 into .tools" >&2
  mkdir -p "$apt/lists/partial" "$prefix"
  mirror=$(debian_mirror)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main" >"$apt/debian.list"
  apt-get "${options[@]}" update
  (cd "$apt" && apt-get "${options[@]}" download "${@:2}")
  for package in "$apt"/*.deb; do dpkg --extract "$package" "$prefix"; done
  touch "$prefix/complete"
}

# The LLM gateway's image is HAProxy 3.0, which is newer than Debian 12's.
install_gateway_haproxy() {
  local link=$tools/bin/haproxy-gateway prefix=$tools/haproxy-trixie found libraries
  found=$(PATH=$PATH:/usr/sbin on_path haproxy)
  if [[ ! -e $prefix/complete ]] && usable_haproxy "$found"; then
    ln -sf "$found" "$link"
    return
  fi
  if [[ ! -e $prefix/complete ]] && ! debian_mirror >/dev/null; then
    echo "The scenarios of the LLM gateway will fail: they need HAProxy 3.0 or newer on PATH." >&2
    return
  fi
  unpack_debian trixie haproxy libc6 libcrypt1 libjemalloc2 liblua5.4-0 libopentracing-c-wrapper0t64 libopentracing1 \
    libpcre2-8-0 libssl3t64 libstdc++6 libgcc-s1 libzstd1 zlib1g
  libraries=$(echo "$prefix"/usr/lib/*-linux-gnu)
  usable_haproxy "$link" && return
  rm -f "$link"
  printf '#!/bin/bash\nexec %q --library-path %q %q "$@"\n' "$libraries"/ld-linux-* "$libraries" "$prefix/usr/sbin/haproxy" >"$link"
  chmod +x "$link"
}

usable_haproxy() {
  [[ -x $1 && $("$1" -v) == 'HAProxy version 3.'* ]]
}

[[ ${1:-} == lint ]] || install_gateway_haproxy

# These become images, so they are always the pinned ones. acceptance-tests/tests/postgres/images.rs names the versions.
if [[ ${1:-} == postgres ]]; then
  pinned postgresql 17.9
  pinned postgresql 17.10
  pinned postgresql 18.6
  install_operator 1.30.0
  install_backup_plugin 0.14.0 3.19.1
  # The operator's configuration needs PgBouncer 1.19, which is newer than Debian 12's.
  unpack_debian trixie pgbouncer libc6 libcares2 libevent-2.1-7t64 libssl3t64 libzstd1 zlib1g libpam0g libaudit1 \
    libcap-ng0 libsystemd0 libcap2
  pinned seaweedfs 4.18
  ln -sf "$tools/seaweedfs-4.18/bin/weed" "$tools/bin/"
fi

if [[ ${1:-} == controllers ]]; then
  pinned traefik 3.7.1
  build_module operators auto tool ./cert-manager
  ln -sf "$tools/traefik-3.7.1/bin/traefik" "$tools"/controllers-operators/bin/* "$tools/bin/"
  install_nmstatectl 2.2.62
fi

if [[ ${1:-} == argocd ]]; then
  pinned redis-server 8.8.0
  build_module argocd go1.27.3 tool
  ln -sf "$tools/redis-server-8.8.0/bin/redis-server" "$tools/bin/"
  # The program takes its role from the name under which it is called.
  for name in argocd-application-controller argocd-repo-server; do
    ln -sf "$tools/controllers-argocd/bin/cmd" "$tools/bin/$name"
  done
fi

if [[ ${1:-} == serving ]]; then
  pinned prometheus 2.34.0
  build_module serving auto tool
  ln -sf "$tools/prometheus-2.34.0/bin/prometheus" "$tools/bin/"
  # A program's name is its field manager's, so KEDA's get the names that they have in their images.
  ln -sf "$tools/controllers-serving/bin/cmd" "$tools/bin/lws"
  ln -sf "$tools/controllers-serving/bin/operator" "$tools/bin/keda"
  ln -sf "$tools/controllers-serving/bin/adapter" "$tools/bin/keda-adapter"
  ln -sf "$tools/controllers-serving/bin/webhooks" "$tools/bin/keda-admission-webhooks"
fi
