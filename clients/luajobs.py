"""luajobs for Python: pushes items over HTTP, and does jobs as a worker program.

Copy this file into your application. It needs only the standard library.

    luajobs.Client("http://127.0.0.1:8080", token).push("mail", {"to": "ada@example.com"})
    luajobs.serve({"mail": send_mail})
"""

import datetime
import json
import os
import stat
import sys
import traceback
import urllib.parse

__all__ = ["Client", "Error", "Job", "serve"]

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class Error(Exception):
    """A push failed. `status` is the HTTP status, or None if no reply came."""

    def __init__(self, message, status=None):
        super().__init__(message)
        self.status = status


def _option(value):
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return value.timestamp() if isinstance(value, datetime.datetime) else value


class Client:
    """Pushes to an engine that listens at `url`. Threads and forked processes may share one."""

    def __init__(self, url, token, timeout=30):
        self._url = urllib.parse.urlsplit(url)
        if self._url.scheme not in ("http", "https") or not self._url.hostname:
            raise ValueError('the URL of luajobs must be like "http://127.0.0.1:8080"')
        self._token = (token or "").strip()
        if not self._token or not self._token.isprintable():
            raise ValueError("the token for luajobs is missing, or is not one line of text")
        self._timeout = timeout

    def push(self, queue, data=None, **options):
        """Returns the item's id once it is on disk, or None for a duplicate.

        The options are delay, at, priority, key, unique, unique_until and replace.
        """
        reply = self._post(queue, "application/json", _encode(data), options)
        return None if reply.get("duplicate") else reply["id"]

    def push_many(self, queue, items, **options):
        """Pushes all or none. Returns their ids, with None for each duplicate."""
        lines = "".join(_encode(data) + "\n" for data in items)
        if not lines:
            return []
        reply = self._post(queue, "application/jsonl", lines, options)
        return [item_id or None for item_id in reply["ids"]]

    def _post(self, queue, content_type, body, options):
        import http.client  # It takes longer to load than all else that a worker program needs.

        url = self._url
        path = f"{url.path.rstrip('/')}/api/queues/{urllib.parse.quote(queue, safe='')}/items"
        query = {name: _option(value) for name, value in options.items() if value is not None}
        if query:
            path += "?" + urllib.parse.urlencode(query, quote_via=urllib.parse.quote)
        headers = {"Authorization": "Bearer " + self._token, "Content-Type": content_type}
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.hostname, url.port or kind.default_port, timeout=self._timeout)
        try:
            connection.request("POST", path, body.encode(), headers)
            response = connection.getresponse()
            text = response.read()
        except (OSError, http.client.HTTPException) as cause:
            raise Error(f"no reply from luajobs at {url.hostname}: {cause}") from cause
        finally:
            connection.close()

        try:
            reply = dict(json.loads(text))
        except (TypeError, ValueError):
            reply = {}
        if response.status in (200, 201) and ("id" in reply or "ids" in reply):
            return reply
        reason = reply.get("error", "the reply is not one of its own")
        raise Error(f"luajobs answered {response.status}: {reason}", response.status)


class _Ended(BaseException):
    """Unwinds a job that has chosen its ending. `except Exception` does not catch it."""


class Job:
    """One attempt at an item, with its `id`, `queue`, `attempt` (from 1) and `key`."""

    __slots__ = ("id", "queue", "attempt", "key", "_channel", "_ending")

    def __init__(self, request, channel):
        self.id = request["id"]
        self.queue = request["queue"]
        self.attempt = request["attempt"]
        self.key = request["key"]
        self._channel = channel
        self._ending = None

    def progress(self, fraction, message=None):
        """Shows how far the job is, from 0 to 1."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"progress must be from 0 to 1, not {fraction}")
        if self._channel:
            _send(self._channel, _encode({"progress": fraction, "message": message}))

    def fail(self, reason):
        """Makes the item dead now. It never returns."""
        self._end({"fail": str(reason)})

    def delay(self, duration):
        """Runs the item again after some seconds, or "5m", spending no attempt. It never returns."""
        self._end({"delay": _option(duration)})

    def _end(self, ending):
        self._ending = self._ending or ending
        raise _Ended


def _send(channel, line):
    channel.write(line.encode() + b"\n")
    channel.flush()


def _answer(handlers, job, data):
    try:
        handler = handlers if callable(handlers) else handlers.get(job.queue)
        if handler is None:
            raise LookupError(f'this program has no handler for the queue "{job.queue}"')
        try:
            result = handler(data, job)
        except _Ended:
            result = None
        if job._ending:
            return _encode(job._ending)
        return '{"result":null}' if result is None else _encode({"result": result})
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        return _encode({"error": message, "traceback": traceback.format_exc()})


def serve(handlers):
    """Does the jobs that jobs.program sends, and returns when the engine retires this process.

    `handlers` is a function(data, job), or a dict of them by queue. What one returns is the job's
    result, and an exception fails the attempt.
    """
    try:
        has_channel = stat.S_ISSOCK(os.fstat(3).st_mode)
    except OSError:
        has_channel = False
    if not has_channel:
        sys.exit("luajobs: this is a worker program, which jobs.program must start")
    os.set_inheritable(3, False)
    sys.__stdout__.reconfigure(line_buffering=True)

    with open(3, "wb") as channel, open(3, "rb", closefd=False) as requests:
        for line in requests:
            request = json.loads(line.decode())
            job = Job(request, channel)
            answer = _answer(handlers, job, request["data"])
            job._channel = None
            sys.stdout.flush()  # Output that comes after the answer is not logged as this job's.
            sys.stderr.flush()
            _send(channel, answer)
