"""Qpid Proton against the queue manager at HIGHBAR_URL."""

import os
import unittest
import uuid

from proton import Delivery, Message, Timeout, symbol, timestamp, ulong
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import AtMostOnce, Container, Selector
from proton.utils import LinkDetached
from session import URL, Session, security


class Mover(MessagingHandler, TransactionHandler):
    """Moves one message between queues twice: first with an abort, then with a commit."""

    def __init__(self, source, target):
        super().__init__(prefetch=0, auto_accept=False)
        self.source, self.target = source, target
        self.endings = []

    def on_start(self, event):
        self.container = event.container
        self.connection = self.container.connect(URL, reconnect=False, **security())
        self.receiver = self.container.create_receiver(self.connection, self.source)
        self.sender = self.container.create_sender(self.connection, self.target)
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.transaction.send(self.sender, event.message)
        self.transaction.accept(event.delivery)
        if self.endings:
            self.transaction.commit()
        else:
            self.transaction.abort()

    def on_transaction_aborted(self, event):
        self.endings.append("aborted")
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_committed(self, event):
        self.endings.append("committed")
        self.connection.close()

    def on_transaction_commit_failed(self, event):
        self.endings.append("failed")
        self.connection.close()


class ProtonTest(Session):
    def test_every_part_of_a_message_comes_back_with_any_sign_in(self):
        sent = Message(
            id="id-1",
            correlation_id=uuid.uuid4(),
            durable=True,
            priority=7,
            subject="é",
            reply_to="REPLIES",
            annotations={symbol("x-opt-jms-msg-type"): 5},
            properties={"count": 3, "when": timestamp(1), "ratio": 0.5},
            body={"list": [1, None, [b"\x00", {"deep": True}]]},
        )
        plain = {"user": "ann", "password": "x", "allow_insecure_mechs": True}
        without_users = [{"sasl_enabled": False}, {"allowed_mechs": "PLAIN", **plain}]
        for options in [{}, *([] if security() else without_users)]:
            connection, queue = self.connect(**options), self.queue()
            connection.create_sender(queue).send(sent)
            self.assertEqual(
                connection.create_receiver(queue).receive().encode(), sent.encode()
            )

    def test_large_messages_cross_small_frames(self):
        for frame_bytes in [512, 65536]:
            connection, queue = self.connect(max_frame_size=frame_bytes), self.queue()
            sender, receiver = (
                connection.create_sender(queue),
                connection.create_receiver(queue),
            )
            for size in [frame_bytes - 50, frame_bytes, 4 << 20]:
                body = os.urandom(size)
                sender.send(Message(body=body, durable=True))
                self.assertTrue(receiver.receive().body == body)
                receiver.accept()

    def test_a_failed_delivery_is_counted(self):
        receiver = self.connection.create_receiver(self.queue("a"))
        for count in range(3):
            self.assertEqual(receiver.receive().delivery_count, count)
            receiver.fetcher.unsettled[0].local.failed = True
            receiver.settle(Delivery.MODIFIED)

    def test_each_outcome_has_its_effect_in_any_order(self):
        queue = self.queue("accepted", "rejected", "released", "modified")
        receiver = self.connection.create_receiver(queue, credit=0)
        bodies = [receiver.receive().body for _ in range(4)]
        for body, delivery in reversed(list(zip(bodies, receiver.fetcher.unsettled))):
            delivery.update(getattr(Delivery, body.upper()))
            delivery.settle()
        receiver.close()
        self.assertEqual(self.browse(queue), ["released", "modified"])

    def test_a_selector_picks_by_property(self):
        queue = self.queue("plain")
        sender = self.connection.create_sender(queue)
        for size in [1, 2.5, ulong(3)]:
            sender.send(Message(body=str(float(size)), properties={"size": size}))
        receiver = self.connection.create_receiver(queue, options=Selector("size > 2"))
        self.assertEqual([receiver.receive().body for _ in range(2)], ["2.5", "3.0"])
        self.assertEqual(self.browse(queue), ["plain", "1.0"])

    def test_a_reply_reaches_a_dynamic_queue_by_the_anonymous_relay(self):
        replies = self.connect().create_receiver(None, dynamic=True)
        relay = self.connection.create_sender(None)
        lost = relay.send(Message(address="MISSPELT"), error_states=[])
        self.assertEqual(lost.remote.condition.name, "amqp:not-found")
        relay.send(Message(address=replies.link.remote_source.address, body="reply"))
        self.assertEqual(replies.receive().body, "reply")

    def test_a_drain_sends_what_there_is_and_leaves_no_credit(self):
        queue = self.queue("a")
        receiver = self.connection.create_receiver(queue, credit=0)
        receiver.link.drain(5)
        self.connection.wait(lambda: receiver.fetcher.has_message and not receiver.link.credit)
        self.connection.create_sender(queue).send(Message(body="late"))
        self.assertEqual((receiver.fetcher.has_message, self.browse(queue)), (1, ["late"]))

    def test_browsing_takes_nothing_and_presettled_takes_at_once(self):
        queue = self.queue("a", "b")
        self.assertEqual(self.browse(queue), ["a", "b"])
        receiver = self.connection.create_receiver(
            queue, credit=0, options=AtMostOnce()
        )
        self.assertEqual(receiver.receive().body, "a")
        receiver.close()
        self.assertEqual(self.browse(queue), ["b"])

    def test_a_transaction_aborts_and_commits(self):
        mover = Mover(self.queue("a", "b"), self.queue())
        Container(mover).run()
        self.assertEqual(mover.endings, ["aborted", "committed"])
        self.assertEqual(
            [self.browse(mover.source), self.browse(mover.target)], [["b"], ["a"]]
        )

    def test_refusals_are_readable(self):
        with self.assertRaisesRegex(LinkDetached, "amqp:not-found.*2085"):
            self.connection.create_sender("MISSPELT")
        with self.assertRaisesRegex(LinkDetached, "invalid-field.*at character"):
            self.connection.create_receiver(
                self.queue(), options=Selector("colour = 'red")
            )
        sender = self.connection.create_sender(
            self.queue("a", attributes="MAXDEPTH(1)")
        )
        delivery = sender.send(Message(body="b"), error_states=[])
        self.assertEqual(delivery.remote_state, Delivery.REJECTED)
        self.assertIn("2053", delivery.remote.condition.description)

    def test_heartbeats_keep_an_idle_connection_open(self):
        connection, queue = self.connect(heartbeat=2), self.queue()
        receiver = connection.create_receiver(queue)
        with self.assertRaises(Timeout):
            receiver.receive(timeout=3)
        connection.create_sender(queue).send(Message(body="a"))
        self.assertEqual(receiver.receive().body, "a")


if __name__ == "__main__":
    unittest.main()
