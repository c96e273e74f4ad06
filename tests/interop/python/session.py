"""A Qpid Proton connection to the queue manager at HIGHBAR_URL, for a test."""

import json
import os
import unittest
import uuid

from proton import Message, SSLDomain
from proton.reactor import Copy
from proton.utils import BlockingConnection

URL = os.environ["HIGHBAR_URL"]
PATIENCE_S = 60


def security():
    """The options that TLS needs, if the URL asks for it. A password is in the URL."""
    if not URL.startswith("amqps:"):
        return {}
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(os.environ["HIGHBAR_TLS_CA"])
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
    if certificate := os.environ.get("HIGHBAR_TLS_CERT"):
        domain.set_credentials(certificate, os.environ["HIGHBAR_TLS_KEY"], None)
    # Proton matches a certificate's names, but not its addresses.
    return {"ssl_domain": domain, "virtual_host": "localhost"}


class Session(unittest.TestCase):
    def setUp(self):
        self.connection = self.connect()
        self.replies = self.connection.create_receiver("$admin")
        self.commands = self.connection.create_sender("$admin")

    def connect(self, **options):
        connection = BlockingConnection(URL, timeout=PATIENCE_S, **security(), **options)
        self.addCleanup(connection.close)
        return connection

    def command(self, text):
        request = Message(id=uuid.uuid4(), body=text)
        self.commands.send(request)
        reply = self.replies.receive()
        self.assertEqual(reply.correlation_id, request.id)
        return json.loads(reply.body)

    def queue(self, *bodies, attributes=""):
        name = "Q" + uuid.uuid4().hex.upper()
        self.command(f"DEFINE QLOCAL({name}) {attributes}")
        sender = self.connection.create_sender(name)
        for body in bodies:
            sender.send(Message(body=body, durable=True))
        sender.close()
        return name

    def browse(self, queue):
        browser = self.connection.create_receiver(queue, credit=0, name="browser", options=Copy())
        browser.link.drain(100)
        self.connection.wait(
            lambda: not browser.link.draining() and not browser.link.queued
        )
        bodies = [browser.receive().body for _ in range(browser.fetcher.has_message)]
        browser.close()
        return bodies
