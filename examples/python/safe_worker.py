"""A worker that is safe against redelivery: a job's effect and its id are saved in one transaction.

A worker that dies between the two steps of work and ack gets the job again. Then the id is already there.
Usage: safe_worker.py DATABASE
"""

import json
import sqlite3
import sys

from gateway import Message, receive, settle

database = sqlite3.connect(sys.argv[1])
database.execute("CREATE TABLE IF NOT EXISTS done (id TEXT PRIMARY KEY)")
database.execute("CREATE TABLE IF NOT EXISTS payments (account TEXT, amount INTEGER)")


def pay_once(message: Message) -> bool:
    job = json.loads(message["body"])
    with database:
        is_new = database.execute("INSERT OR IGNORE INTO done VALUES (?)", [message["id"]]).rowcount == 1
        if is_new:
            database.execute("INSERT INTO payments VALUES (?, ?)", [job["account"], job["amount"]])
    return is_new


for message in receive("jobs"):
    try:
        print("paid" if pay_once(message) else "skipped", message["id"])
    except (ValueError, KeyError) as error:
        settle("jobs", "reject", message, error=repr(error))
    else:
        settle("jobs", "ack", message)
print("total", database.execute("SELECT coalesce(sum(amount), 0) FROM payments").fetchone()[0])
