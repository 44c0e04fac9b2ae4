#!/usr/bin/env bash
# Applies examples/demo and shows the result. `make demo` runs this inside a sandbox, which removes TMPDIR afterwards.
set -euo pipefail
[[ ${KUBECONFIG:-} == "${TMPDIR:-}/kubeconfig" ]] || { echo 'Run this with "make demo".' >&2 && exit 2; }
mkdir "$TMPDIR/demo"
cp "$(dirname "$0")"/../examples/demo/*.tf "$TMPDIR/demo"
cd "$TMPDIR/demo"
export TF_IN_AUTOMATION=1 TF_INPUT=0 KUBECACHEDIR=$TMPDIR/kubectl
[[ -t 1 ]] || export TF_CLI_ARGS=-no-color

run() {
  printf '\n$ %s\n' "$*"
  "$@"
}

run tofu init
run tofu apply -auto-approve
run kubectl --namespace llm get deployments,pods,services,routes,persistentvolumeclaims,secrets

# The sandbox needs no root, so its port 80 is 20080.
balancer=${TF_VAR_firewall_network:?}
balancer=${balancer%.*}.1
exec 3<>"/dev/tcp/$balancer/20080"
printf 'GET / HTTP/1.0\r\n\r\n' >&3
printf '\nA request to the balancer at %s:20080 goes through HAProxy, and is answered by %s.\n' "$balancer" "$(tail -n 1 <&3)"
exec 3>&-

printf '\nAn edit by hand shows as a line diff, and the next apply repairs it.\n'
run kubectl --namespace llm scale deployment qwen --replicas 0
run tofu apply -auto-approve
run tofu plan -detailed-exitcode

printf '\n$ tofu destroy -auto-approve\n'
tofu destroy -auto-approve | tail -n 1
printf '\nThe CLI, the provider, the control plane and HAProxy were real.\n'
printf "Stand-ins played the kubelet, the routers and OPNsense's API.\n"
printf 'To try it by hand: make sandbox\n'
