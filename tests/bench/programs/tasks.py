"""Celery, set up for speed. As a script, it pushes that many tasks, or waits until they are taken."""

import os
import sys
import time

import celery
import counted
import redis

SOCKET = os.path.abspath("redis.sock")

app = celery.Celery("tasks", broker="redis+socket://" + SOCKET)
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=64)


@app.task(name="run")
def run(data):
    counted.run(data)


@celery.signals.worker_process_shutdown.connect
def report(**unused):
    counted.report()


if __name__ == "__main__" and sys.argv[1] == "push":
    with app.producer_or_acquire() as producer:
        for n in range(1, int(sys.argv[2]) + 1):
            data = {"id": n, "email": f"user{n}@example.com", "template": "welcome"}
            run.apply_async([data], producer=producer)
elif __name__ == "__main__":
    server = redis.Redis(unix_socket_path=SOCKET)
    while server.exists("celery", "unacked"):
        time.sleep(0.1)
