#!/usr/bin/env bash
# Builds a release archive for this machine, with its checksum, and prints the archive's path.
# Usage: release.sh [FOLDER]   (target/dist if left out; $SORTYARD_BINARY is packed in place of a new build)
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$repository/target/dist}"
out=$(cd "${1:-$repository/target/dist}" && pwd)
binary=${SORTYARD_BINARY:+$(realpath "$SORTYARD_BINARY")}
cd "$repository"

if [ -z "$binary" ]; then
    binary=$(deploy/build.sh)
fi
host=$(rustc -vV | sed -n 's/^host: //p')
name=$("$binary" --version | tr ' ' -)-$host
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/$name/completions"

install -m 755 "$binary" "$stage/$name/sortyard"
git ls-files -z 'LICENSE-*' README.md CHANGELOG.md docs examples deploy/monitoring deploy/sortyard.service |
    tar --null -cf - -T - | tar -xf - -C "$stage/$name"
for shell in bash zsh fish; do
    "$binary" completions "$shell" >"$stage/$name/completions/sortyard.$shell"
done

# The licences of what is linked in ask for their notices, and MPL for a way to the source.
cargo metadata --locked --format-version 1 --filter-platform "$host" |
    jq -r '.packages[] | select(.source) | [.name, .version, .license, .manifest_path] | @tsv' |
    while IFS=$'\t' read -r crate version licence manifest; do
        printf '\n==== %s %s (%s), https://crates.io/crates/%s\n\n' "$crate" "$version" "$licence" "$crate"
        find "${manifest%/*}" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' -o -iname 'copying*' \) -exec cat {} +
    done >"$stage/$name/THIRD-PARTY-LICENSES"

tar -czf "$out/$name.tar.gz" --owner 0 --group 0 -C "$stage" "$name"
(cd "$out" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
