# shellcheck shell=bash
source "$(dirname "${BASH_SOURCE[0]}")/../curl/api.sh"

# drain QUEUE: prints the messages that are ready, then acks them.
drain() {
    local received
    received=$(api POST "queues/$1/receive?max=100")
    jq -r --arg queue "$1" '.messages[] | "\($queue) got: \(.body)"' <<<"$received"
    quietly POST "queues/$1/ack" --json "$(jq '{receipts: [.messages[].receipt]}' <<<"$received")"
}
