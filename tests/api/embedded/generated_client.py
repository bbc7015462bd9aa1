"""Usage: generated_client.py URL TOKEN, beside a client that was generated into `generated`."""

import io
import sys

from generated import AuthenticatedClient, models
from generated.api.default import (
    ack,
    get_queue,
    publish_batch,
    publish_to_queue,
    put_queue,
    receive,
)
from generated.types import File

client = AuthenticatedClient(base_url=sys.argv[1], token=sys.argv[2])
put_queue.sync("jobs", client=client, body=models.QueueSettings(lease="1h"))

one = File(payload=io.BytesIO(b"one"))
assert publish_to_queue.sync("jobs", client=client, body=one, id="1").queues == ["jobs"]
batch = models.Batch(messages=[models.Item(queue="jobs", body="two")])
assert publish_batch.sync(client=client, body=batch).results[0].status == "queued"
assert get_queue.sync("jobs", client=client).stats.ready == 2

messages = receive.sync("jobs", client=client, max_=10).messages
assert [message.body for message in messages] == ["one", "two"]
done = models.Ack(receipts=[message.receipt for message in messages])
assert ack.sync("jobs", client=client, body=done).settled == 2
assert ack.sync("jobs", client=client, body=done).code == "stale_receipt"
