#!/usr/bin/env bash
# Installs sortyard as users do, then runs the demo and starts a plugin, all outside the checkout.
# Usage: check-install.sh [git] [archive]   (both if left out)
#   git      `cargo install` of the last commit, from this repository's URL
#   archive  what release.sh builds; $SORTYARD_BINARY spares it the build
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
tools=$("$repository/tests/tools")
scratch=$(mktemp -d)
demo=
trap '[ -z "$demo" ] || kill "$demo" 2>/dev/null; rm -rf "$scratch"' EXIT

install_git() {
    cargo install --locked --git "file://$repository" --root "$scratch/git" sortyard
    sortyard=$scratch/git/bin/sortyard
}

install_archive() {
    local archive
    archive=$("$repository/deploy/release.sh" "$scratch/dist")
    (cd "$scratch/dist" && sha256sum --quiet --check "$archive.sha256")
    mkdir "$scratch/archive"
    tar -xzf "$archive" -C "$scratch/archive" --strip-components 1
    sortyard=$scratch/archive/sortyard
}

run_demo() {
    local url=
    "$sortyard" demo --listen 127.0.0.1:0 >demo.log 2>&1 &
    demo=$!
    until [ -n "$url" ]; do
        sleep 1
        if ! kill -0 "$demo" 2>/dev/null; then
            cat demo.log >&2
            return 1
        fi
        url=$(sed -n 's|.*still serving.* \(http://[^/]*\)/.*|\1|p' demo.log)
    done
    curl --fail --silent --show-error --output /dev/null "$url/console/app.js"
    "$sortyard" queues --url "$url"
    kill "$demo"
    wait "$demo"
    demo=
}

start_plugin() {
    "$sortyard" plugin new first-plugin
    XDG_CACHE_HOME=$scratch PATH=$tools/wasm/bin:$PATH "$sortyard" plugin test first-plugin
}

[ $# -gt 0 ] || set -- git archive
for way in "$@"; do
    case $way in
        git) install_git ;;
        archive) install_archive ;;
        *) echo "usage: check-install.sh [git] [archive]" >&2 && exit 2 ;;
    esac
    pushd "$(mktemp -d -p "$scratch")" >/dev/null
    run_demo
    start_plugin
    popd >/dev/null
    echo "ok: $way"
done
