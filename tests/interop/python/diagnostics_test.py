"""What the operator sees of Qpid Proton, at the queue manager at HIGHBAR_URL."""

import json
import unittest
import uuid

from proton import Message, symbol
from proton.reactor import Container
from proton.utils import BlockingConnection, ConnectionClosed
from session import PATIENCE_S, URL, Session


def container(name):
    made = Container()
    made.container_id = name
    return made


class DiagnosticsTest(Session):
    def holder(self, queue):
        (handle,) = self.command(f"DISPLAY QSTATUS({queue}) TYPE(HANDLE)")["objects"]
        return handle

    def findings(self, appltag):
        reply = self.command(f"DISPLAY DOCTOR WHERE(APPLTAG EQ '{appltag}')")
        return [finding["FINDING"] for finding in reply["objects"]]

    def test_a_program_is_named_by_its_properties_or_its_container(self):
        for options, appltag, pid in [
            ({"properties": {symbol("appltag"): "pay", symbol("pid"): 42}}, "pay", 42),
            ({"properties": {"process": "nova", "pid": "7"}}, "nova", 7),
            ({"properties": {"appltag": "\u00e9" * 99, "pid": -1}}, "\u00e9" * 14, 0),
            ({"properties": {"appltag": 5, "product": "Lib"}}, "Lib", 0),
            ({"container": container("billing")}, "billing", 0),
            ({"container": container(f"shop:{uuid.uuid4()}:3")}, "shop", 0),
            ({}, "AMQP client", 0),
        ]:
            queue = self.queue()
            self.connect(**options).create_sender(queue)
            handle = self.holder(queue)
            self.assertEqual((handle["APPLTAG"], handle["PID"]), (appltag, pid))

    def test_stop_conn_returns_a_held_message_and_says_why(self):
        queue = self.queue("held")
        hung = BlockingConnection(URL, timeout=PATIENCE_S)
        receiver = hung.create_receiver(queue)
        receiver.receive()
        self.command(f"STOP CONN({self.holder(queue)['CONN']})")
        self.assertEqual(self.browse(queue), ["held"])
        with self.assertRaisesRegex(ConnectionClosed, "STOP CONN"):
            receiver.receive()

    def test_the_doctor_finds_a_connection_for_each_message(self):
        queue = self.queue()
        for _ in range(25):
            brief = BlockingConnection(URL, PATIENCE_S, container("cgi"))
            brief.create_sender(queue).send(Message(body="m"))
            brief.close()
        self.assertEqual(self.findings("cgi"), ["NOTPOOLED"])

    def test_the_doctor_finds_a_consumer_for_each_message(self):
        queue = self.queue(*range(60))
        poller = self.connect(container=container("poller"))
        for _ in range(60):
            receiver = poller.create_receiver(queue, credit=100)
            receiver.receive()
            receiver.accept()
            receiver.close()
        self.assertEqual(self.findings("poller"), ["REOPENED"])

    def test_an_accounting_record_is_json(self):
        queue = self.queue(attributes="ACCTQ(ON)")
        self.command("ALTER QMGR ACCTMQI(ON)")
        self.addCleanup(self.command, "ALTER QMGR ACCTMQI(OFF)")
        records = self.connection.create_receiver("SYSTEM.ADMIN.ACCOUNTING.QUEUE")
        batch = BlockingConnection(URL, PATIENCE_S, container("batch"))
        batch.create_sender(queue).send(Message(body="m"))
        batch.close()
        message = records.receive()
        record = json.loads(bytes(message.body))
        self.assertEqual(message.content_type, "application/json")
        self.assertEqual((record["appltag"], record["puts"]), ("batch", 1))
        self.assertEqual(record["queues"][0]["queue"], queue)


if __name__ == "__main__":
    unittest.main()
