"""Faults that users of other brokers met with stock AMQP clients, tried with Qpid Proton.

The queue manager at HIGHBAR_URL has the queues SWEPT.0, SWEPT.1 and SWEPT.1000, each with
1,000 messages and none in memory.
"""

import os
import sys
import unittest

from proton import Message, symbol
from proton.reactor import LinkOption
from proton.utils import LinkDetached
from session import Session

POLLS = 1000


class Capability(LinkOption):
    def __init__(self, name):
        self.name = name

    def apply(self, link):
        terminus = link.target if link.is_sender else link.source
        terminus.capabilities.put_object(symbol(self.name))


class InteroperationTest(Session):
    def poll(self, receiver, prefetch):
        """As JMS's receiveNoWait: a message, or None once a drain has been answered."""
        link, fetcher = receiver.link, receiver.fetcher
        if not fetcher.has_message:
            link.drain(max(prefetch, 1) - link.credit)
            self.connection.wait(lambda: not link.draining() and not link.queued)
            link.drain_mode = False
        message = fetcher.pop() if fetcher.has_message else None
        if message:
            receiver.accept()
        if not fetcher.has_message:
            link.flow(prefetch - link.credit)
        return message

    def test_a_drain_of_an_empty_queue_is_answered(self):
        for prefetch in [0, 1, 1000]:
            receiver = self.connection.create_receiver(self.queue(), credit=0)
            for _ in range(POLLS):
                self.assertIsNone(self.poll(receiver, prefetch))

    def test_a_swept_queue_never_looks_empty(self):
        for prefetch in [0, 1, 1000]:
            queue = f"SWEPT.{prefetch}"
            (status,) = self.command(f"DISPLAY QSTATUS({queue}) MQMS")["objects"]
            self.assertEqual(status["MQMS"], 0)
            receiver = self.connection.create_receiver(queue, credit=0)
            for number in range(POLLS):
                body = bytes(self.poll(receiver, prefetch).body)
                self.assertEqual(int.from_bytes(body[:8], sys.byteorder), number)
            self.assertIsNone(self.poll(receiver, prefetch))

    def test_messages_about_a_frame_long_come_whole_and_an_aborted_one_never(self):
        for frame_bytes in [512, 65536]:
            connection, queue = self.connect(max_frame_size=frame_bytes), self.queue()
            sender = connection.create_sender(queue)
            aborted = sender.link.delivery("aborted")
            sender.link.stream(Message(body=bytes(200_000)).encode()[:150_000])
            connection.wait(lambda it=aborted: not it.pending)
            aborted.abort()
            receiver = connection.create_receiver(queue)
            for size in range(frame_bytes - 80, frame_bytes + 2):
                body = os.urandom(size)
                sender.send(Message(body=body))
                self.assertTrue(receiver.receive().body == body)
                receiver.accept()
            receiver.close()
            (status,) = self.command(f"DISPLAY QSTATUS({queue})")["objects"]
            self.assertEqual((status["CURDEPTH"], status["NPMSGS"]), (0, 82))

    def test_a_queue_needs_no_capability_and_anything_else_is_refused(self):
        queue = self.queue("plain")
        for address, options, cause in [
            (queue + "X", None, "not-found.*2085"),
            (queue, Capability("topic"), "topics are not offered"),
        ]:
            for attach in ["create_sender", "create_receiver"]:
                with self.assertRaisesRegex(LinkDetached, cause):
                    getattr(self.connect(), attach)(address, options=options)
        self.assertEqual(self.browse(queue), ["plain"])


if __name__ == "__main__":
    unittest.main()
