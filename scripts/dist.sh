#!/usr/bin/env bash
# Usage: dist.sh FOLDER OS_ARCH=BINARY...
# Writes a release in the registries' layout. GPG_KEY names the key that signs it.
set -euo pipefail
(($# > 1)) || { echo "usage: $0 FOLDER OS_ARCH=BINARY..." >&2 && exit 2; }
root=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")
stem=terraform-provider-harmony_$version
mkdir -p "$1"
out=$(cd "$1" && pwd)
shift
rm -f "$out/$stem"_*

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
for build; do
  platform=${build%%=*}
  file=$staging/terraform-provider-harmony_v$version
  [[ $platform != windows_* ]] || file+=.exe
  install -m 755 "${build#*=}" "$file"
  zip -qjX "$out/${stem}_$platform.zip" "$file" "$root/LICENSE"
done

cd "$out"
echo '{"version":1,"metadata":{"protocol_versions":["6.0"]}}' >"${stem}_manifest.json"
sum=(sha256sum)
type -P sha256sum >/dev/null || sum=(shasum -a 256)
"${sum[@]}" "$stem"_*.zip "${stem}_manifest.json" >"${stem}_SHA256SUMS"
[[ -z ${GPG_KEY:-} ]] || gpg --batch --local-user "$GPG_KEY" --detach-sign "${stem}_SHA256SUMS"
ls "$stem"_*
