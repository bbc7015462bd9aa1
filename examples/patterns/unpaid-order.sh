#!/usr/bin/env bash
# An order is cancelled if it is unpaid after 30 minutes. To see it sooner: unpaid-order.sh 3s
set -euo pipefail
source "$(dirname "$0")/common.sh"

time_to_pay=${1:-30m}
run=$RANDOM$RANDOM
declare -A status # stands for the shop's database

# The timer is a delayed message, named for its order. It is on disk, so it outlasts a restart.
place() {
    status[$1]=unpaid
    quietly POST "queues/payment-deadlines/messages?id=$run-$1&delay=$time_to_pay" --data "$1"
    echo "$1 placed"
}

# Deleting the timer only saves work. It may be firing at this moment, so the worker looks at the order anyway.
pay() {
    status[$1]=paid
    api DELETE "queues/payment-deadlines/messages/$run-$1" >/dev/null 2>&1 || true
    echo "$1 paid"
}

cancel_if_unpaid() {
    if [ "${status[$1]:-}" = unpaid ]; then
        status[$1]=cancelled
        echo "$1 cancelled"
    fi
}

quietly PUT queues/payment-deadlines --json '{}'
place order-1
place order-2
pay order-1

until [ "${status[order-2]}" = cancelled ]; do
    message=$(api POST 'queues/payment-deadlines/receive?wait=60s' | jq -c '.messages[]')
    [ -n "$message" ] || continue
    cancel_if_unpaid "$(jq -r .body <<<"$message")"
    quietly POST queues/payment-deadlines/ack --json "$(jq '{receipts: [.receipt]}' <<<"$message")"
done
