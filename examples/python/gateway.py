"""The few calls that these examples need, on the standard library alone."""

import json
import os
import time
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any, TypedDict
from urllib.error import HTTPError
from urllib.request import Request, urlopen

URL = os.environ.get("SORTYARD_URL", "http://127.0.0.1:7575")
TOKEN = os.environ.get("SORTYARD_TOKEN")
TRIES = 6


class Message(TypedDict):
    id: str
    receipt: str
    attempt: int
    body: str


class Refused(Exception):
    def __init__(self, answer: HTTPError) -> None:
        problem = json.load(answer)
        super().__init__(problem["detail"])
        self.code: str = problem["code"]


def post(path: str, body: object) -> Any:
    """Tries again while the gateway is busy or away. Give a publish an id, so that a repeat is dropped."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {TOKEN}"} if TOKEN else {})
    request = Request(f"{URL}/v1/{path}", json.dumps(body).encode(), headers)
    for tries_left in reversed(range(TRIES)):
        try:
            with urlopen(request, timeout=70) as answer:
                return json.load(answer)
        except HTTPError as answer:
            if "Retry-After" not in answer.headers or not tries_left:
                raise Refused(answer) from None
            time.sleep(float(answer.headers["Retry-After"]))
        except (OSError, HTTPException):
            if not tries_left:
                raise
            time.sleep(1)


def receive(queue: str, lease: str = "30s") -> Iterator[Message]:
    """Ends when nothing has come for a second. A real worker waits 20s at a time, for ever."""
    while messages := post(f"queues/{queue}/receive?wait=1s&lease={lease}", {})["messages"]:
        yield from messages


def settle(queue: str, action: str, message: Message, **fields: str) -> bool:
    """`action` is ack, nack, reject, extend or release. False if the lease had ended, and another may have the job."""
    try:
        post(f"queues/{queue}/{action}", {"receipts": [message["receipt"]], **fields})
    except Refused as refusal:
        if refusal.code != "stale_receipt":
            raise
        return False
    return True
