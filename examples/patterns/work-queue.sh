#!/usr/bin/env bash
# Work queue: workers share one queue. A task whose worker dies goes to another.
set -euo pipefail
source "$(dirname "$0")/common.sh"

quietly PUT queues/tasks --json '{"lease": "30s"}'
printf 'task %s\n' 1 2 3 4 5 6 | quietly POST queues/tasks/batch -H 'Content-Type: application/x-ndjson' --data-binary @-

# This worker takes a task and dies without an ack. When its lease ends, the task is retried.
quietly POST 'queues/tasks/receive?lease=100ms'

# Each takes one task at a time (max=1, a prefetch of one), so the faster worker gets more.
worker() {
    local received
    while true; do
        received=$(api POST 'queues/tasks/receive?max=1&wait=3s')
        jq -er --arg name "$1" '.messages[] | "\($name) did \(.body) on attempt \(.attempt)"' <<<"$received" || return 0
        quietly POST queues/tasks/ack --json "$(jq '{receipts: [.messages[].receipt]}' <<<"$received")"
    done
}

worker 'worker A' &
worker 'worker B'
wait $!
