#!/usr/bin/env bash
# Usage: serving-controllers.sh [FILTER]
# Installs the real LeaderWorkerSet, KEDA and Prometheus, and runs the scenarios of several nodes and of autoscaling on
# them. It needs root, HARMONY_UPSTREAM_DATA and the binaries of `make build`.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ -z ${HARMONY_UPSTREAM_DATA:-} ]]; then
  echo 'Set HARMONY_UPSTREAM_DATA: see docs/guides/testing.md.' >&2
  exit 2
fi
nice scripts/tools.sh serving
scenarios=(cargo test --locked --workspace --test scenarios)
# The scenarios' network has no route out, so cargo must have all that it needs before.
"${scenarios[@]}" --no-run
exec acceptance-tests/controllers/isolate.sh 'lws keda' "${scenarios[@]}" -- --skip ::terraform \
  "${1:-vllm::nodes|vllm::autoscaling}"
