#!/usr/bin/env bash
# Prints the path of the released provider, which it first builds from git history into FOLDER if that has not been done.
# Usage: released-provider.sh FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."

commit=7429d4d
mkdir -p "$1/$commit"
folder=$(realpath "$1/$commit")
binary=$folder/terraform-provider-harmony

if [[ ! -x $binary ]]; then
  git cat-file -e "$commit^{commit}" 2>/dev/null || {
    echo "This clone lacks commit $commit. Fetch the history, or set HARMONY_RELEASED_PROVIDER to that commit's binary." >&2
    exit 1
  }
  mkdir -p "$folder/source"
  git archive "$commit" | tar -x -C "$folder/source"
  # It has a target folder of its own: in the checkout's, it would overwrite the present provider.
  (cd "$folder/source" && CARGO_TARGET_DIR=$folder/target cargo build --locked --package terraform-provider-harmony >&2)
  mv "$folder/target/debug/terraform-provider-harmony" "$binary"
  rm -rf "$folder/source" "$folder/target"
fi
echo "$binary"
