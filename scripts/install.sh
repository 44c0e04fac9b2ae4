#!/usr/bin/env bash
# Usage: install.sh BINARY VERSION OS_ARCH
# Installs the provider in the folder that OpenTofu and Terraform both search without configuration.
set -euo pipefail
dir=${PLUGIN_DIR:-$HOME/.terraform.d/plugins}/terraform.local/local/harmony/$2/$3
mkdir -p "$dir"
install -m 755 "$1" "$dir/terraform-provider-harmony_v$2"
echo "Installed terraform.local/local/harmony $2 in $dir"
echo "Where an earlier build was used, delete .terraform.lock.hcl and run init again: the checksum has changed."
