"""Acks a job that is done, rejects one that can never be done, and has any other failure retried."""

import json

from gateway import receive, settle


def work(body: str) -> None:
    job = json.loads(body)
    print(f"paid {job['amount']} to {job['account']}")


for message in receive("jobs"):
    try:
        work(message["body"])
    except (ValueError, KeyError) as error:
        settle("jobs", "reject", message, error=repr(error))
    except Exception as error:  # noqa: BLE001
        settle("jobs", "nack", message, error=repr(error))
    else:
        settle("jobs", "ack", message)
