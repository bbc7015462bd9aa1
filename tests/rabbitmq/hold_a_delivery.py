"""Holds a quorum queue's delivery, and prints why RabbitMQ closed the channel: `hold_a_delivery.py URL`."""

import json
import sys

import pika

PATIENCE = 120

with pika.BlockingConnection(pika.URLParameters(sys.argv[1])) as connection:
    channel = connection.channel()
    channel.queue_declare("control", durable=True, arguments={"x-queue-type": "quorum"})
    channel.basic_publish("", "control", b"held")
    channel.basic_consume("control", lambda *_: None)
    connection.call_later(PATIENCE, channel.stop_consuming)
    try:
        channel.start_consuming()
    except pika.exceptions.ChannelClosedByBroker as closed:
        print(json.dumps(closed.reply_text))
    else:
        sys.exit("the channel stayed open")
