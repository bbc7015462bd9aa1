# shellcheck shell=bash
# api METHOD PATH [curl options]: calls the gateway at $SORTYARD_URL, with $SORTYARD_TOKEN if it is set.
api() {
    curl --silent --show-error --fail-with-body --request "$1" \
        --header @<([ -z "${SORTYARD_TOKEN:-}" ] || echo "Authorization: Bearer $SORTYARD_TOKEN") \
        "${SORTYARD_URL:-http://127.0.0.1:7575}/v1/$2" "${@:3}"
}

# As `api`, but shows the answer only if it is an error.
quietly() {
    local answer
    answer=$(api "$@") || { echo "$answer" >&2; return 1; }
}
