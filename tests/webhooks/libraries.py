"""The official Standard Webhooks and CloudEvents libraries: `libraries.py FUNCTION JSON-ARGUMENTS`."""

import json
import sys
from datetime import UTC, datetime

from cloudevents.core.bindings import http
from cloudevents.core.v1.event import CloudEvent
from standardwebhooks import Webhook, WebhookVerificationError


def sign(secret, event_id, body):
    now = datetime.now(UTC)
    headers = {
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(event_id, now, body),
    }
    return {"headers": headers, "body": body}


def verify(secret, request):
    try:
        Webhook(secret).verify(request["body"], request["headers"])
    except WebhookVerificationError:
        return False
    return True


def write_event(mode, attributes, data):
    write = {"binary": http.to_binary_event, "structured": http.to_structured_event}[mode]
    message = write(CloudEvent(attributes, data))
    return {"headers": message.headers, "body": message.body.decode()}


def read_event(request):
    event = http.from_http_event(http.HTTPMessage(request["headers"], request["body"].encode()))
    return {"attributes": event.get_attributes(), "data": event.get_data()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2])), default=str))
