"""A web server for the specs, on a free loopback port, which it prints.

Usage: web_server.py [CERTIFICATE KEY]. The first part of a path names a method of Handler.
"""

import gzip
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

requests = []  # all but those for /log
stalled = set()  # the connections of /never and /trickle that the client has yet to close


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.seen = {
            "method": self.command,
            "target": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "body": self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(),
            "port": self.client_address[1],
        }
        name = url.path.split("/")[1]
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
        self.reply(b"moved", int(self.query.get("status", 302)), [("Location", target)])

    def serve_gzip(self):
        body = gzip.compress(b"x" * int(self.query["size"]))
        self.reply(body, headers=[("Content-Encoding", "gzip")])

    def serve_headers(self):
        self.reply(headers=[("X-Filler", "x" * int(self.query["size"]))] * int(self.query["count"]))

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
