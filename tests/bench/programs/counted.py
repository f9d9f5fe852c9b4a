"""The function that luajobs and Celery both run. Its process reports as probe.lua does."""

import json
import os
import time

tally = {"count": 0, "sum": 0}
first = last = None


def run(data):
    global first, last
    last = time.monotonic()
    first = first or last
    tally["count"] += 1
    tally["sum"] += data["id"]


def report():
    if first:
        with open(f"tally.{os.getpid()}", "w") as file:
            json.dump({**tally, "marks": [], "first": first, "last": last}, file)


if __name__ == "__main__":
    import luajobs

    luajobs.serve(lambda data, job: run(data))
    report()
