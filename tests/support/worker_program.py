"""A worker program that uses no client. Each payload is Python code, which it runs."""

import json
import os
import signal
import subprocess
import sys
import time


def send(line):
    os.write(3, (line if isinstance(line, str) else json.dumps(line)).encode() + b"\n")


def note(name, value):
    with open(name + ".new", "w") as file:
        file.write(str(value))
    os.rename(name + ".new", name)


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


for line in open(3, "rb", closefd=False):
    request = json.loads(line)
    exec(request["data"])
note(f"retired-{os.getpid()}", "")
