#!/usr/bin/env bash
# Takes jobs one at a time, until none has come for a second.
set -euo pipefail
source "$(dirname "$0")/api.sh"

work() {
    jq -er '.body | fromjson | "paid \(.amount) to \(.account)"'
}

while true; do
    message=$(api POST 'queues/jobs/receive?wait=1s' | jq -c '.messages[]')
    [ -n "$message" ] || break
    if work <<<"$message"; then
        quietly POST queues/jobs/ack --json "$(jq '{receipts: [.receipt]}' <<<"$message")"
    else
        quietly POST queues/jobs/nack --json "$(jq '{receipts: [.receipt], error: "not a job"}' <<<"$message")"
    fi
done
