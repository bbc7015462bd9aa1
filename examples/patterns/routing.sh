#!/usr/bin/env bash
# Routing: a direct exchange sends a message to the queues that are bound with its exact key.
set -euo pipefail
source "$(dirname "$0")/common.sh"

quietly PUT exchanges/logs --json '{"type": "direct"}'
quietly PUT queues/logs-pager --json '{"bindings": [{"exchange": "logs", "key": "error"}]}'
quietly PUT queues/logs-file --json '{"bindings": [
    {"exchange": "logs", "key": "info"},
    {"exchange": "logs", "key": "error"}
]}'

quietly POST 'exchanges/logs/messages?key=info' --data 'started'
quietly POST 'exchanges/logs/messages?key=error' --data 'disk full'

drain logs-pager
drain logs-file
