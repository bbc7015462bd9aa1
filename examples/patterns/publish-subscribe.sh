#!/usr/bin/env bash
# Publish/subscribe: a fanout exchange gives every subscriber's queue its own copy.
set -euo pipefail
source "$(dirname "$0")/common.sh"

quietly PUT exchanges/news --json '{"type": "fanout"}'
quietly PUT queues/news-email --json '{"bindings": [{"exchange": "news"}]}'
quietly PUT queues/news-archive --json '{"bindings": [{"exchange": "news"}]}'

quietly POST exchanges/news/messages --data 'The shop opens on Sunday'

drain news-email
drain news-archive
