#!/usr/bin/env bash
# Simple: one producer, one queue, one consumer.
set -euo pipefail
source "$(dirname "$0")/common.sh"

quietly PUT queues/hello --json '{}'
quietly POST queues/hello/messages --data 'Hello, world'
drain hello
