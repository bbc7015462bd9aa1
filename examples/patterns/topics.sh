#!/usr/bin/env bash
# Topics: in a binding's key, * stands for one word and # for any number of words.
set -euo pipefail
source "$(dirname "$0")/common.sh"

quietly PUT exchanges/sensors --json '{"type": "topic"}'
quietly PUT queues/sensors-north --json '{"bindings": [{"exchange": "sensors", "key": "north.#"}]}'
quietly PUT queues/sensors-heat --json '{"bindings": [{"exchange": "sensors", "key": "*.*.heat"}]}'

for key in north.hall.heat north.door south.cellar.heat; do
    quietly POST "exchanges/sensors/messages?key=$key" --data "$key"
done

drain sensors-north
drain sensors-heat
