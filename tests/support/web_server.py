"""A web server for the specs, on a free loopback port, which it prints.

Usage: web_server.py [CERTIFICATE KEY]. The first part of a path names a method of Handler.
As a proxy, it answers for every host by itself.
"""

import email
import email.policy
import gzip
import json
import os
import ssl
import sys
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

requests = []  # all but those for /log
stalled = set()  # the connections of /never and /trickle that the client has yet to close


CODINGS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "raw": lambda body: zlib.compress(body)[2:-4],
    "members": lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:]),
    "padded": lambda body: gzip.compress(body) + b"\r\n\0",
    "twice": lambda body: gzip.compress(zlib.compress(body)),
    "plain": lambda body: body,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        name = url.path.split("/")[1]
        self.size = int(self.headers.get("Content-Length", 0))
        self.body = b"" if name == "count" else self.rfile.read(self.size)
        self.seen = {
            "method": self.command,
            "target": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": self.body.decode(errors="replace"),
            "port": self.client_address[1],
        }
        if name != "log":
            requests.append(self.seen)
        try:
            getattr(self, "serve_" + name)()
        except OSError:
            self.close_connection = True
        finally:
            stalled.discard(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def reply(self, body=b"", status=200, headers=(), length=None):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", length or len(body))]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    def serve_log(self):
        self.reply(json.dumps({"requests": requests, "stalled": len(stalled)}).encode())

    def serve_echo(self):
        headers = [("X-Twice", "a"), ("X-Twice", "b"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
        self.reply(json.dumps(self.seen).encode(), headers=headers)

    def serve_text(self):
        time.sleep(float(self.query.get("delay", 0)))
        self.reply(self.query.get("body", "").encode(), int(self.query.get("status", 200)))

    def serve_flaky(self):
        """Fails the first `failures` requests for each address."""
        tries = sum(request["target"] == self.path for request in requests)
        self.reply(status=503 if tries <= int(self.query["failures"]) else 200)

    def serve_redirect(self):
        target = self.query.get("to", self.path)
        headers = [("Location", target.encode().decode("latin-1"))]
        if "cookie" in self.query:
            headers.append(("Set-Cookie", self.query["cookie"]))
        if "label" in self.query:
            headers.append(("Content-Encoding", self.query["label"]))
        self.reply(b"moved", int(self.query.get("status", 302)), headers)

    def serve_coded(self):
        """Sends 500 numbers in a `coding` under a `label`, up to the byte `cut`, and hangs up."""
        body = CODINGS[self.query["coding"]](" ".join(map(str, range(1, 501))).encode())
        self.send_response(200)
        self.send_header("Content-Encoding", self.query["label"])
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: int(self.query.get("cut", len(body)))])

    def serve_hang_up(self):
        """Closes the connection without answering the first request for each address."""
        if sum(request["target"] == self.path for request in requests) == 1:
            self.close_connection = True
        else:
            self.reply(self.body)

    def serve_count(self):
        """Counts the body's bytes without keeping them, after emptying the file `truncate`."""
        if "truncate" in self.query:
            os.truncate(self.query["truncate"], 0)
        count = 0
        while block := self.rfile.read(min(self.size - count, 1 << 16)):
            count += len(block)
        self.reply(str(count).encode())

    def serve_form(self):
        """Lists the parts of a multipart form as Python's MIME parser reads them."""
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        form = email.message_from_bytes(head + self.body, policy=email.policy.HTTP)
        parts = [
            [
                part["Content-Disposition"].params["name"],
                part.get_payload(decode=True).decode("latin-1"),
                *([part.get_filename(), part.get_content_type()] if part.get_filename() else []),
            ]
            for part in form.iter_parts()
        ]
        self.reply(json.dumps(parts).encode())

    def serve_gzip(self):
        body = gzip.compress(b"x" * int(self.query["size"]))
        self.reply(body, headers=[("Content-Encoding", "gzip")])

    def serve_headers(self):
        self.reply(headers=[("X-Filler", "x" * int(self.query["size"]))] * int(self.query["count"]))

    def serve_raw(self):
        """Sends the `text` as it is, with `filler` bytes in place of a "*", and hangs up."""
        text = self.query["text"].replace("*", "x" * int(self.query.get("filler", 0)))
        self.wfile.write(text.encode())
        self.close_connection = True

    def serve_nested(self):
        """Sends a few kilobytes that expand to 10 GB of gzip members, all of them empty."""
        body = gzip.compress(gzip.compress(gzip.compress(b"") * 50_000) * 10_000, 1)
        self.reply(gzip.compress(body), headers=[("Content-Encoding", "gzip, gzip, gzip, gzip")])

    def serve_cut(self):
        self.reply(b"half", length=8)
        self.close_connection = True

    def serve_never(self):
        stalled.add(self)
        self.rfile.read()

    def serve_trickle(self):
        self.reply(b"x", length=1_000_000)
        stalled.add(self)
        while True:
            time.sleep(0.1)
            self.wfile.write(b"x")


class Server(ThreadingHTTPServer):
    request_queue_size = 128


server = Server(("127.0.0.1", 0), Handler)
if len(sys.argv) > 1:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[1:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
