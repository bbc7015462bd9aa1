"""Publishes three jobs. Once `post` returns, the job is on disk."""

from gateway import post

for number in (1, 2, 3):
    answer = post(f"queues/jobs/messages?id=python-{number}", {"account": "shop", "amount": number})
    print(answer["id"], answer["status"])
