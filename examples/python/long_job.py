"""A job that takes longer than its lease. A short lease that is extended frees the job soon if the worker dies."""

import threading
import time

from gateway import Message, receive, settle

LEASE_SECONDS = 3
LEASE = f"{LEASE_SECONDS}s"


def keep_lease(message: Message, stop: threading.Event) -> None:
    while not stop.wait(LEASE_SECONDS / 3):
        if not settle("jobs", "extend", message, lease=LEASE):
            stop.set()


def work(stop: threading.Event) -> bool:
    """Gives up once the lease is lost, since another worker will do the job."""
    for _ in range(5):
        if stop.is_set():
            return False
        time.sleep(1)
    return True


for message in receive("jobs", LEASE):
    stop = threading.Event()
    threading.Thread(target=keep_lease, args=(message, stop), daemon=True).start()
    try:
        if work(stop) and settle("jobs", "ack", message):
            print(f"finished {message['id']} on attempt {message['attempt']}")
    finally:
        stop.set()
