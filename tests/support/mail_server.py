"""aiosmtpd for the specs, on a free loopback port, which it prints.

Usage: mail_server.py LOG none|starttls|tls [CERTIFICATE KEY]. It appends a line of JSON to LOG for
each login and each message, the latter as Python's mail parser reads it. The password is "secret".
It refuses the recipient nobody@, and never gives its answer to a message for slow@.
It refuses full@ at length, hangs up on cut@, and leaves QUIT unanswered after a message for mute@.
It offers SMTPUTF8 only with "tls".
"""

import asyncio
import email
import email.policy
import json
import logging
import ssl
import sys
import warnings

from aiosmtpd.smtp import SMTP, AuthResult

log_path, security, *certificate = sys.argv[1:]


def record(**event):
    with open(log_path, "a", encoding="utf-8") as log:
        print(json.dumps(event), file=log)


def authenticate(server, session, envelope, mechanism, login):
    record(event="login", user=login.login.decode())
    return AuthResult(success=login.password == b"secret", handled=False)


def describe(part):
    name = part.get_filename()
    content = part.get_payload(decode=True).hex() if name else part.get_content()
    return {"type": part.get_content_type(), "name": name, "content": content}


class Handler:
    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 5.1.1 No such user"
        if address.startswith("full@"):
            return "452-The mailbox is full.\x1b\r\n452 See our help page."
        if address.startswith("cut@"):
            server.transport.close()
        session.is_mute = address.startswith("mute@")
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        if getattr(session, "is_mute", False):
            await asyncio.Future()
        return "221 Bye"

    async def handle_DATA(self, server, session, envelope):
        if envelope.rcpt_tos[0].startswith("slow@"):
            record(event="stalled")
            try:
                await asyncio.Future()
            finally:
                record(event="closed")
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        record(
            event="message",
            sender=envelope.mail_from,
            recipients=envelope.rcpt_tos,
            encrypted=server.transport.get_extra_info("ssl_object") is not None,
            greeting=session.host_name,
            source=envelope.content.decode(errors="replace"),
            ascii=envelope.content.isascii(),
            headers={name.lower(): str(value) for name, value in message.items()},
            parts=[describe(part) for part in message.walk() if not part.is_multipart()],
        )
        return "250 OK"


async def main():
    context = None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate)

    def session():
        # It offers a login without encryption too, so that a spec can see that none is tried.
        return SMTP(
            Handler(),
            hostname="test",
            enable_SMTPUTF8=security == "tls",
            tls_context=context if security == "starttls" else None,
            authenticator=authenticate,
            auth_require_tls=False,
        )

    server = await asyncio.get_running_loop().create_server(
        session, "127.0.0.1", 0, ssl=context if security == "tls" else None
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


logging.disable()
warnings.simplefilter("ignore")
asyncio.run(main())
