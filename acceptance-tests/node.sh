#!/bin/bash
# A real single-node Kubernetes cluster in namespaces of its own, with no route out. src/node.rs drives it.
#
#   node.sh run DIR N                   start; print the init process's id; remove everything, DIR included, when
#                                       standard input closes
#   node.sh exec DIR COMMAND...         run a command on the node, with KUBECONFIG set
#   node.sh image DIR NAME ROOT CONFIG  import the folder ROOT as an image; CONFIG is the JSON of its OCI `config`
#
# DIR is an empty folder with a unique name. It gets `kubeconfig`, `log/`, and `lib/`, the node's /var/lib.
# Cluster N has its pods in 10.N.0.0/24, its node and API at 10.N.1.1, and its Services in 10.N.2.0/24. To a pod, any
# name under nodeM.test is the address of node M.
set -euo pipefail

die() {
  echo "node.sh: $*" >&2
  exit 1
}

(($# >= 2)) || die "usage: node.sh run|exec|image DIR ..."
self=$(realpath "$0") action=$1 dir=$(realpath -e "$2")
shift 2
PATH=$PATH:/usr/sbin:/sbin
umask 022 # images and volumes are read by pods that are not root

check_host() {
  local need path missing=()
  ((EUID == 0)) || die "a kubelet needs root"
  [[ -d /sys/fs/cgroup/memory && ! -e /sys/fs/cgroup/cgroup.controllers ]] ||
    die "this machine has only cgroup v2; the test node needs cgroup v1 (systemd.unified_cgroup_hierarchy=0)"
  for need in containerd:containerd ctr:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins \
    iptables:iptables ip:iproute2 busybox:busybox-static openssl:openssl unshare:util-linux setpriv:util-linux; do
    command -v "${need%:*}" >/dev/null || missing+=("${need%:*} (Debian package ${need#*:})")
  done
  for need in etcd coredns kubectl kubelet kube-{apiserver,controller-manager,scheduler,proxy}; do
    path=$(command -v "$need") || missing+=("$need (\`make test-node\` installs it)")
    check_visible "${path:-/}"
  done
  ((${#missing[@]} == 0)) || die "not installed:$(printf '\n  %s' "${missing[@]}")"
  ! ldd "$(command -v busybox)" &>/dev/null || die "busybox must be static (Debian package busybox-static)"
  [[ -d /proc/sys/net/bridge ]] || die "Services need the kernel module br_netfilter: modprobe br_netfilter"
  unshare --net --mount --pid --cgroup --fork true || die "cannot create namespaces; a container must be privileged"
  check_visible "$dir"
}

check_visible() {
  [[ ! $(realpath "$1") =~ ^/(run|var/lib|var/log)/ ]] || die "the node's own /run, /var/lib and /var/log would hide $1"
}

# Retries a command for two minutes, or until the node or its owner has ended.
await() {
  local deadline=$((SECONDS + 120))
  until ("$@") &>"$dir/log/await.$$"; do
    if ((SECONDS > deadline)) || [[ ! -e /proc/${keeper:-self} ]]; then
      tail -n 5 "$dir"/log/*.log "$dir/log/await.$$" >&2
      die "the node did not start: waited for \`$*\`"
    fi
    [[ $action != run ]] || ! read -rt 0 || die "the owner has gone"
    sleep 0.3
  done
}

on_node() {
  nsenter --target "$(<"$dir/pid")" --net --mount --pid --uts env KUBECONFIG="$dir/kubeconfig" HOME="$dir" "$@"
}

run() {
  local number=$1 group
  cgroups=()
  [[ -z $(ls -A "$dir") ]] || die "$dir is not empty"
  trap remove EXIT
  trap exit HUP INT TERM PIPE
  check_host
  chmod 700 "$dir"
  mkdir "$dir"/{log,lib,cni}
  create_cgroups
  (
    for group in "${cgroups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
    # Each process dies with its parent, and the kernel ends a PID namespace with its init process. An empty
    # environment keeps the caller's proxies and registry logins out.
    exec env -i HOME="$dir" PATH="$PATH" setpriv --pdeathsig KILL \
      unshare --net --mount --pid --uts --ipc --cgroup --kill-child bash "$self" init "$dir" "$number"
  ) </dev/null &>"$dir/log/init.log" &
  keeper=$!
  disown

  await test -s "$dir/pid"
  await on_node ctr version
  mkdir "$dir/empty"
  image localhost/pause:1 "$dir/empty" '{"Entrypoint": ["/bin/sleep", "inf"]}'
  image localhost/busybox:1 "$dir/empty" '{"Env": ["PATH=/bin"]}'
  await on_node kubectl get serviceaccount default
  await on_node kubectl wait --for=condition=Ready --timeout=5s "node/node$number"
  cat "$dir/pid"
  while read -r _; do :; done
}

# The node's cgroup root is a child of the caller's in each hierarchy, so the caller's limits still apply.
create_cgroups() {
  local controllers path group
  while IFS=: read -r _ controllers path; do
    [[ $controllers ]] || continue
    group=/sys/fs/cgroup/${controllers#name=}${path%/}/${dir##*/}
    mkdir "$group"
    cgroups+=("$group")
    if [[ $controllers == cpuset ]]; then
      cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
      cat "$group/../cpuset.mems" >"$group/cpuset.mems"
    fi
  done </proc/self/cgroup
}

# Mounts, interfaces and firewall rules go with the namespaces. A cgroup can be removed once its processes are gone.
remove() {
  local group deadline=$((SECONDS + 60))
  trap '' HUP INT TERM PIPE
  set +e
  [[ -z ${keeper:-} ]] || kill -KILL "$keeper" 2>/dev/null
  for group in "${cgroups[@]}"; do
    until find "$group" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || { echo "node.sh: cannot remove $group" >&2 && break; }
      sleep 0.1
    done
  done
  rm -rf --one-file-system "$dir"
}

# Process 1 of the new namespaces.
init() {
  (($$ == 1)) || die "init is internal"
  local outer_pid
  name=node$1 net=10.$1 address=10.$1.1.1
  cd "$dir"
  read -r outer_pid _ </proc/self/stat # /proc is still the machine's
  isolate_files
  isolate_network
  echo "$outer_pid" >pid
  write_credentials
  write_node_settings
  start containerd --config containerd.toml
  start_control_plane
  await ctr version
  start kubelet --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip="$address"
  start coredns
  # The connection-tracking limit is machine-wide.
  start kube-proxy --kubeconfig=kubeconfig --proxy-mode=iptables --cluster-cidr="$net.0.0/24" \
    --conntrack-max-per-core=0 --oom-score-adj=0
  wait # which also reaps orphans
}

start() { "$@" &>"log/$1.log" & }

isolate_files() {
  local controllers setting mask
  mount -t proc proc /proc
  mount -t tmpfs tmpfs /run
  mount --bind lib /var/lib
  mount --bind log /var/log
  # Where resolv.conf is a link into /run, its target has just vanished.
  [[ -e /etc/resolv.conf ]] || install -D /dev/null "$(realpath -m /etc/resolv.conf | grep ^/run/)"
  echo 'nameserver 127.0.0.1' >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
  # A fresh /sys shows the new network and cgroup namespaces.
  umount --recursive --lazy /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done </proc/self/cgroup
  # The kubelet insists on these machine-wide values: show them to it, and leave the real ones alone.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    mask=$(mktemp -p /run)
    echo "${setting#*=}" >"$mask"
    mount --bind "$mask" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
}

isolate_network() {
  echo "$name" >/proc/sys/kernel/hostname
  ip link set lo up
  ip link add node0 up type bridge # not every kernel has the dummy driver
  ip address add "$address/24" dev node0
  ip route add "$net.2.0/24" dev node0 # with no default route, the node could not reach a ClusterIP
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

# One administrator's certificate serves every component, as client and as server.
write_credentials() {
  local request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  "${request[@]}" -subj /CN=test-ca -keyout ca.key -out ca.crt
  "${request[@]}" -subj /O=system:masters/CN=admin -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
    -addext "subjectAltName=IP:$address,IP:$net.2.1,DNS:kubernetes.default.svc"
  openssl genrsa -out service-accounts.key 2048
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: $name
contexts: [{name: $name, context: {cluster: $name, user: $name}}]
clusters: [{name: $name, cluster: {server: "https://$address:6443", certificate-authority-data: $(base64 -w0 ca.crt)}}]
users: [{name: $name, user: {client-certificate-data: $(base64 -w0 tls.crt), client-key-data: $(base64 -w0 tls.key)}}]
END
}

start_control_plane() {
  local etcd=http://127.0.0.1:2379 controller=(--kubeconfig=kubeconfig --leader-elect=false --secure-port=0)
  start etcd --data-dir /run/etcd --listen-client-urls "$etcd" --advertise-client-urls "$etcd"
  # Mutating policies let a scenario play OKD's admission without a webhook.
  # With Debian's etcd, the watch cache fails a watch that names no version, and PgBouncer then never reloads.
  start kube-apiserver --etcd-servers="$etcd" --watch-cache=false --bind-address="$address" --advertise-address="$address" \
    --service-cluster-ip-range="$net.2.0/24" --authorization-mode=RBAC --allow-privileged \
    --client-ca-file=ca.crt --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=service-accounts.key \
    --service-account-signing-key-file=service-accounts.key --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key \
    --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
  await kubectl --kubeconfig=kubeconfig get --raw /readyz
  start kube-controller-manager "${controller[@]}" --root-ca-file=ca.crt \
    --service-account-private-key-file=service-accounts.key --flex-volume-plugin-dir=/run/flex
  start kube-scheduler "${controller[@]}"
}

write_node_settings() {
  cat >cni/10-pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$net.0.0/24"}}]}
END
  cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it writes to /opt
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true # lowering a score needs CAP_SYS_RESOURCE, which root in a container may lack
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$dir/cni" }
END
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true # stop rather than change a machine-wide setting
oomScoreAdj: 0
volumePluginDir: /run/flex
imageGCHighThresholdPercent: 100 # a collected image could not be pulled again
evictionHard: {nodefs.available: "0%"}
clusterDNS: [$address]
clusterDomain: cluster.local
END
  cat >Corefile <<END
.:53 {
  bind $address
  kubernetes cluster.local {
    kubeconfig kubeconfig $name
  }
}
test:53 {
  bind $address
  template IN A {
    match [.]node([0-9]+)[.]test[.]\$
    answer "{{ .Name }} 60 IN A 10.{{ index .Match 1 }}.1.1"
  }
  template IN AAAA {
    rcode NOERROR
  }
}
END
}

# Builds an OCI archive of one layer: busybox, then ROOT. It runs as root unless CONFIG or the pod says otherwise.
# The label gives each name a digest of its own: of several names for one digest, a pod's status shows only the first.
image() {
  local reference=$1 root=$2 settings=$3 work layer config manifest architecture
  work=$(mktemp -d -p "$dir")
  mkdir -p "$work"/{blobs/sha256,base/bin}
  mkdir -m 1777 "$work/base/tmp"
  cp "$(command -v busybox)" "$work/base/bin/"
  chroot "$work/base" /bin/busybox --install -s /bin
  architecture=$(dpkg --print-architecture)

  layer=$(tar -c --mtime=@0 --sort=name -C "$root" . -C "$work/base" . | blob "$work" layer.v1.tar)
  config=$(blob "$work" config.v1+json <<END
{"architecture": "$architecture", "os": "linux", "rootfs": {"type": "layers", "diff_ids": [${layer##*\"digest\":}]},
 "config": {"Labels": {"org.opencontainers.image.ref.name": "$reference"}, ${settings#\{}}
END
  )
  manifest=$(blob "$work" manifest.v1+json <<END
{"schemaVersion": 2, "config": {$config}, "layers": [{$layer}]}
END
  )
  cat >"$work/index.json" <<END
{"schemaVersion": 2, "manifests": [{"annotations": {"io.containerd.image.name": "$reference"}, $manifest}]}
END
  echo '{"imageLayoutVersion": "1.0.0"}' >"$work/oci-layout"
  tar -c -C "$work" oci-layout index.json blobs | on_node ctr --namespace k8s.io images import - >/dev/null
  rm -r "$work"
}

# Stores standard input in the archive WORK as a blob of TYPE, and prints the fields of its descriptor.
blob() {
  local work=$1 type=$2 hash size
  cat >"$work/blob"
  hash=$(sha256sum <"$work/blob" | cut -c-64) size=$(stat -c%s "$work/blob")
  mv "$work/blob" "$work/blobs/sha256/$hash"
  printf '"mediaType": "application/vnd.oci.image.%s", "size": %s, "digest": "sha256:%s"' "$type" "$size" "$hash"
}

case $action in
  run) run "$@" ;;
  init) init "$@" ;;
  image) image "$@" ;;
  exec) on_node "$@" ;;
  *) die "unknown action $action" ;;
esac
