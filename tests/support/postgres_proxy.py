"""postgres_proxy.py PORT CERTIFICATE KEY: a proxy for the PostgreSQL at that loopback port, of the
kind that hosted databases have. Each client gets a server process of its own, but is told a made-up
process id. The proxy ends TLS itself, and gathers the server's answers into large records.
It prints its own port."""

import select
import socket
import socketserver
import ssl
import struct
import sys

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(*sys.argv[2:])
KEY_DATA = b"K" + struct.pack("!I", 12)


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.request.recv(8)  # The client asks for TLS.
        self.request.sendall(b"S")
        client = tls.wrap_socket(self.request, server_side=True)
        with client, socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
            answers, has_lied = b"", False
            while True:
                ready = select.select([client, server], [], [], 0.005 if answers else None)[0]
                for source in ready:
                    data = source.recv(65536)
                    if not data:
                        return
                    if source is client:
                        server.sendall(data)
                    else:
                        answers += data
                if not ready:
                    before, found, after = answers.partition(KEY_DATA)
                    if found and not has_lied:
                        answers, has_lied = before + found + struct.pack("!I", 1) + after[4:], True
                    client.sendall(answers)
                    answers = b""


proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
print(proxy.server_address[1], flush=True)
proxy.serve_forever()
