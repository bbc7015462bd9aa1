#!/usr/bin/env bash
# Publishes three jobs. A repeat of an id is dropped, so curl may safely retry.
set -euo pipefail
source "$(dirname "$0")/api.sh"

for number in 1 2 3; do
    api POST "queues/jobs/messages?id=curl-$number" --retry 5 --retry-connrefused \
        --json "{\"account\": \"shop\", \"amount\": $number}" | jq -r '"\(.id) \(.status)"'
done
