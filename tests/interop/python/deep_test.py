"""Real work on swept messages, by Qpid Proton, against a queue manager with MQM=4M at HIGHBAR_URL."""

import time
import unittest

from proton import Delivery, Described, Message, Terminus, Timeout, symbol, ulong
from proton.reactor import LinkOption, Selector
from session import PATIENCE_S, Session

# A backlog is one and a half times MQM.
COUNT = 300
PADDING = bytes(20_000)
DECLARE, DISCHARGE, DECLARED, IN_TRANSACTION = 0x31, 0x32, 0x33, 0x34


def message(number, **fields):
    return Message(id=f"ID:{number}", body=PADDING, durable=True, **fields)


def number_of(received):
    assert received.body == PADDING
    return int(received.id.removeprefix("ID:"))


class Coordinator(LinkOption):
    def apply(self, link):
        link.target.type = Terminus.COORDINATOR


class DeepTest(Session):
    def shown(self, command, keyword):
        return int(self.command(f"DISPLAY {command} {keyword}")["objects"][0][keyword])

    def status(self, queue, keyword):
        return self.shown(f"QSTATUS({queue})", keyword)

    def await_that(self, is_so):
        deadline = time.monotonic() + PATIENCE_S
        while not is_so():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def backlog(self, fields=lambda _: {}, attributes=""):
        queue = self.queue(attributes=attributes)
        sender = self.connection.create_sender(queue)
        sent = [sender.link.send(message(n, **fields(n))) for n in range(COUNT)]
        self.connection.wait(lambda: all(it.remote_state for it in sent))
        self.assertEqual({it.remote_state for it in sent}, {Delivery.ACCEPTED})
        sender.close()
        self.assertGreater(self.status(queue, "SWEEPS"), 0)
        return queue

    def receiver(self, queue, name="receiver", options=None):
        return self.connection.create_receiver(queue, credit=0, name=name, options=options)

    def take(self, receiver, count):
        taken = []
        for _ in range(count):
            taken.append(receiver.receive())
            receiver.accept()
        return taken

    def assert_drains(self, queue, numbers):
        receiver = self.receiver(queue)
        self.assertEqual([number_of(it) for it in self.take(receiver, len(numbers))], numbers)
        receiver.close()
        self.await_that(lambda: self.status(queue, "CURDEPTH") == 0)

    def test_delayed_messages_come_in_order_of_due_time_and_never_early(self):
        def delay_ms(number):
            return 3000 + number * 7 % COUNT * 10

        started = time.monotonic()
        key = symbol("x-opt-delivery-delay")
        queue = self.backlog(lambda n: {"annotations": {key: delay_ms(n)}})
        fill_ms = (time.monotonic() - started) * 1000
        receiver, delays_ms = self.receiver(queue), []
        for _ in range(COUNT):
            delays_ms.append(delay_ms(number_of(*self.take(receiver, 1))))
            self.assertGreaterEqual((time.monotonic() - started) * 1000, delays_ms[-1])
            # Each delay counts from its own put.
            self.assertLessEqual(max(delays_ms) - delays_ms[-1], fill_ms)
        self.assertEqual(sorted(delays_ms), sorted(map(delay_ms, range(COUNT))))

    def test_each_group_goes_to_one_consumer_in_order(self):
        queue = self.backlog(lambda n: {"group_id": f"G{n % 2}"})
        even, odd = self.receiver(queue, "even"), self.receiver(queue, "odd")
        self.assertEqual(number_of(*self.take(even, 1)), 0)
        self.assertEqual([*map(number_of, self.take(odd, COUNT // 2))], [*range(1, COUNT, 2)])
        self.assertRaises(Timeout, odd.receive, timeout=0.2)
        even.close()
        self.assertEqual([*map(number_of, self.take(odd, COUNT // 2 - 1))], [*range(2, COUNT, 2)])

    def test_a_get_by_id_takes_that_message_alone(self):
        queue = self.backlog(lambda n: {"correlation_id": f"C{n}"})
        wanted = {250: "JMSMessageID = 'ID:250'", 170: "JMSCorrelationID = 'C170'"}
        for number, selector in wanted.items():
            receiver = self.receiver(queue, options=Selector(selector))
            self.assertEqual(number_of(*self.take(receiver, 1)), number)
            receiver.close()
        self.assert_drains(queue, [n for n in range(COUNT) if n not in wanted])

    def test_expired_messages_move_to_their_expiry_queue_with_no_getter(self):
        late = self.queue()
        queue = self.backlog(lambda n: {"ttl": 2} if n % 3 == 1 else {}, f"EXPIRYQ({late})")
        self.await_that(lambda: self.status(late, "CURDEPTH") == COUNT // 3)
        receiver = self.receiver(late)
        letters = self.take(receiver, COUNT // 3)
        receiver.close()
        self.assertEqual(sorted(map(number_of, letters)), [*range(1, COUNT, 3)])
        self.assertEqual({it.annotations["x-opt-mq-dead-reason"] for it in letters}, {258})
        self.assert_drains(queue, [n for n in range(COUNT) if n % 3 != 1])

    def test_open_units_spill_and_then_commit_whole(self):
        queue, units, size = self.backlog(), 4, 35
        sender = self.connection.create_sender(queue)
        coordinator = self.connection.create_sender(None, name="coordinator", options=Coordinator())

        def control(code, *fields):
            delivery = coordinator.link.send(Message(body=Described(ulong(code), list(fields))))
            self.connection.wait(lambda: delivery.remote_state)
            return delivery

        transactions = []
        for unit in range(units):
            declared = control(DECLARE, None)
            self.assertEqual(declared.remote_state, DECLARED)
            transactions.append(declared.remote.data[0])
            for number in range(COUNT + unit * size, COUNT + (unit + 1) * size):
                delivery = sender.link.send(message(number))
                delivery.local.data = [transactions[-1]]
                delivery.update(IN_TRANSACTION)
            self.connection.wait(lambda last=delivery: last.remote_state)
        self.await_that(lambda: self.shown("USAGE", "UOWPOOLS") > 0)
        self.assertEqual(self.status(queue, "CURDEPTH"), COUNT)
        for transaction in transactions:
            fails = transaction == transactions[-1]
            self.assertEqual(control(DISCHARGE, transaction, fails).remote_state, Delivery.ACCEPTED)
        self.assert_drains(queue, [*range(COUNT + (units - 1) * size)])


if __name__ == "__main__":
    unittest.main()
