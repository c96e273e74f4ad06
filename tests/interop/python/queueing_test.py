"""MQ's queueing as Qpid Proton meets it, against the queue manager HOME at HIGHBAR_URL."""

import time
import unittest
import uuid

from proton import Delivery, Message, Timeout, ulong
from proton.reactor import Copy, Selector
from proton.utils import LinkDetached
from session import PATIENCE_S, Session


class QueueingTest(Session):
    def eventually(self, read, expected):
        deadline = time.monotonic() + PATIENCE_S
        while read() != expected and time.monotonic() < deadline:
            time.sleep(0.02)
        self.assertEqual(read(), expected)

    def shown(self, queue, keyword):
        objects = self.command(f"DISPLAY QLOCAL('{queue}')").get("objects")
        return objects[0][keyword] if objects else None

    def send(self, queue, *messages):
        sender = self.connection.create_sender(queue)
        deliveries = [sender.link.send(message) for message in messages]
        self.connection.wait(lambda: deliveries[-1].remote_state)
        self.assertEqual({it.remote_state for it in deliveries}, {Delivery.ACCEPTED})
        sender.close()

    def take(self, queue, outcome=Delivery.ACCEPTED, options=None):
        receiver = self.connection.create_receiver(queue, credit=0, options=options)
        message = receiver.receive()
        if receiver.fetcher.unsettled:
            receiver.fetcher.unsettled[0].local.failed = outcome == Delivery.MODIFIED
            receiver.settle(outcome)
        receiver.close()
        return message

    def dead_letter_queues(self):
        queues = self.queue(), self.queue()
        self.command("ALTER QMGR DEADQ({}) DLQ64({})".format(*queues))
        self.addCleanup(self.command, "ALTER QMGR DEADQ(' ') DLQ64(' ')")
        return queues

    def monitored(self, attributes):
        initq = self.queue()
        self.command("DEFINE PROCESS(P) APPLICID('/bin/serve') USERDATA('u') REPLACE")
        queue = self.queue(attributes=f"TRIGGER INITQ({initq}) PROCESS(P) {attributes}")
        return queue, initq

    def triggers(self, initq, monitor):
        """How many triggers are waiting: a marker goes behind them."""
        self.command("PING QMGR")
        self.send(initq, Message(subject="marker", priority=0))
        count = 0
        while monitor.receive().subject == "MQTRIG":
            monitor.accept()
            count += 1
        monitor.accept()
        return count

    def test_priority_fifo_and_expiry_decide_what_comes_next(self):
        for attributes, order in [("", "bca"), ("MSGDLVSQ(FIFO)", "abc")]:
            queue = self.queue(attributes=attributes)
            self.send(
                queue,
                Message(body="expired", priority=9, ttl=0.01),
                Message(body="a", priority=1, durable=True),
                Message(body="b", priority=8, durable=True),
                Message(body="c", priority=8),
            )
            time.sleep(0.05)
            self.assertEqual(self.browse(queue), list(order))

    def test_priority_4_which_is_sent_as_no_priority_takes_its_place(self):
        queue = self.queue()
        self.send(queue, *(Message(body=it, priority=it) for it in [4, 1, 3, 5]))
        self.assertEqual(self.browse(queue), [5, 4, 3, 1])

    def test_the_few_that_a_selector_leaves_are_packed_together_and_keep_their_order(self):
        queue, numbers = self.queue(), range(1000)
        self.send(
            queue,
            *(
                Message(id=it, body=bytes(3000), properties={"k": it % 50}, durable=True)
                for it in numbers
            ),
        )
        self.command("CHECKPOINT QMGR")
        receiver = self.connection.create_receiver(queue, credit=100, options=Selector("k > 0"))
        for _ in range(980):
            receiver.receive()
            receiver.accept()
        receiver.close()

        def pool_records():
            self.command("CHECKPOINT QMGR")
            return self.command(f"DISPLAY QSTATUS({queue}) POOLS")["objects"][0]["POOLS"]

        self.eventually(lambda: pool_records() < 75, True)
        self.assertEqual([self.take(queue).id for _ in range(20)], list(numbers[::50]))

    def test_expired_messages_leave_without_a_getter(self):
        queue = self.queue(attributes="MAXDEPTH(3)")
        expiring = [Message(ttl=0.05, durable=True) for _ in range(2)]
        self.send(queue, *expiring, Message(body="live", ttl=600, durable=True))
        self.eventually(lambda: self.shown(queue, "CURDEPTH"), 1)
        self.assertEqual(self.browse(queue), ["live"])

    def test_expired_messages_make_room_behind_one_that_never_expires(self):
        queue = self.queue("keep", attributes="MAXDEPTH(21)")
        self.send(queue, *(Message(ttl=0.05, durable=True) for _ in range(20)))
        self.eventually(lambda: self.shown(queue, "CURDEPTH"), 1)
        self.send(queue, Message(body="order", durable=True))
        self.assertEqual(self.browse(queue), ["keep", "order"])

    def test_an_expiry_queue_keeps_what_has_expired_and_replay_sends_it_back(self):
        kept = self.queue()
        queue = self.queue("keep", attributes=f"EXPIRYQ({kept})")
        self.send(queue, Message(body="late", ttl=0.05, durable=True))
        self.eventually(lambda: self.shown(kept, "CURDEPTH"), 1)
        letter = self.take(kept, Delivery.RELEASED)
        marks = [letter.annotations[f"x-opt-mq-dead-{it}"] for it in ["reason", "queue"]]
        self.assertEqual((marks, letter.ttl), ([258, queue], 0))
        self.assertEqual(self.command(f"REPLAY QLOCAL({kept}) REASON(258)")["outcome"], "ok")
        self.assertEqual(self.browse(queue), ["keep", "late"])

    def test_the_lowest_capexpry_on_the_way_is_enforced_and_shown(self):
        queue = self.queue(attributes="CAPEXPRY(6000)")
        self.command(f"DEFINE QALIAS(A{queue}) TARGET({queue}) CUSTOM('CAPEXPRY(3000)')")
        distant = time.time() + 86_400
        for address, own, most_s in [
            (queue, {}, 600),
            (queue, {"ttl": 200}, 200),
            (f"A{queue}", {"ttl": 900, "expiry_time": distant}, 300),
        ]:
            self.send(address, Message(**own))
            message = self.take(queue)
            self.assertTrue(most_s - PATIENCE_S < message.ttl <= most_s, message.ttl)
            self.assertLess(message.expiry_time, distant - 3600)
        self.command(f"ALTER QLOCAL({queue}) CAPEXPRY(1)")
        self.send(f"A{queue}", Message(durable=True))
        self.eventually(lambda: self.shown(queue, "CURDEPTH"), 0)

    def test_a_stream_queue_gets_the_same_message_without_its_expiry(self):
        copies = self.queue()
        queue = self.queue(attributes=f"STREAMQ({copies}) STRMQOS(MUSTDUP)")
        for body in ["short", "long" * 100_000]:
            self.send(queue, Message(id=7, body=body, priority=6, ttl=600, durable=True))
            for message, expires in [(self.take(queue), True), (self.take(copies), False)]:
                seen = message.id, message.body, message.priority, message.ttl > 0
                self.assertEqual(seen, (7, body, 6, expires))

    def test_a_rejected_message_with_nowhere_to_go_does_not_hold_up_the_next(self):
        self.command(f"ALTER QMGR DEADQ({self.queue(attributes='PUT(DISABLED)')})")
        self.addCleanup(self.command, "ALTER QMGR DEADQ(' ')")
        queue = self.queue("bad", "good")
        self.take(queue, Delivery.REJECTED)
        self.assertEqual(self.take(queue).body, "good")
        self.assertEqual(self.shown(queue, "CURDEPTH"), 1)

    def test_move_takes_long_headers_from_an_inhibited_queue_but_not_to_a_temporary_one(self):
        source, target = (self.queue(attributes="MAXMSGL(1000)") for _ in range(2))
        self.send(source, Message(body="a", properties={"p": "x" * 70_000}, durable=True))
        self.command(f"ALTER QLOCAL({source}) GET(DISABLED)")
        creator = self.connection.create_receiver(None, dynamic=True)
        move = f"MOVE QLOCAL({source}) TOQLOCAL('{{}}')".format
        self.assertEqual(self.command(move(creator.link.remote_source.address))["reason"], 2048)
        self.assertEqual(self.command(move(target))["outcome"], "ok")
        self.assertEqual(self.browse(target), ["a"])

    def test_a_refused_link_leaves_no_dynamic_queue_behind(self):
        self.command("DEFINE QMODEL(PERMANENT) DEFTYPE(PERMDYN) DESCR('mine') REPLACE")
        with self.assertRaisesRegex(LinkDetached, "invalid-field.*at character"):
            self.connection.create_receiver("PERMANENT", options=Selector("a ="))
        self.assertFalse(self.command("DISPLAY QLOCAL(*) WHERE(DESCR EQ 'mine')").get("objects"))

    def test_a_get_by_id_finds_a_swept_message_on_either_kind_of_queue(self):
        key, padding = uuid.uuid4(), b"x" * 30_000
        for kind in ["64BIT(YES)", "64BIT(NO)"]:
            queue = self.queue(attributes=kind)
            messages = [
                Message(id=ulong(n), correlation_id=f"c{n}", body=padding, durable=True)
                for n in range(500)
            ]
            messages[300].id = key
            self.send(queue, *messages)
            for selector, expected in [
                ("JMSCorrelationID = 'c250'", "c250"),
                ("JMSMessageID = 'ID:AMQP_ULONG:499'", "c499"),
                (f"JMSMessageID='ID:AMQP_UUID:{key}' AND JMSCorrelationID='c300'", "c300"),
            ]:
                found = self.take(queue, options=Selector(selector))
                self.assertEqual((found.correlation_id, found.body), (expected, padding))
            seen = self.take(queue, options=[Copy(), Selector("JMSCorrelationID='c7'")])
            self.assertEqual(seen.id, 7)
            self.assertEqual(self.shown(queue, "CURDEPTH"), 497)
            self.assertEqual(self.take(queue).id, 0)
            self.command(f"DELETE QLOCAL({queue}) PURGE")

    def test_a_waiting_get_by_id_sees_an_arrival_and_a_message_that_comes_back(self):
        queue = self.queue()
        self.send(queue, Message(correlation_id="k", body="held"))
        rival = self.connect().create_receiver(queue, credit=0)
        rival.receive()
        selector = Selector("JMSCorrelationID = 'k'")
        waiter = self.connection.create_receiver(queue, credit=9, options=selector)
        self.send(queue, Message(body="other"), Message(correlation_id="k", body="new"))
        self.assertEqual(waiter.receive().body, "new")
        rival.close()
        self.assertEqual(waiter.receive().body, "held")

    def test_a_release_of_another_message_does_not_start_a_search_again(self):
        def records_read_by_search():
            before = self.command("DISPLAY QMSTATUS")["objects"][0]["RECREAD"]
            self.take(queue, Delivery.RELEASED)
            searcher.link.drain(1)
            searcher.connection.wait(lambda: not searcher.link.draining())
            return self.command("DISPLAY QMSTATUS")["objects"][0]["RECREAD"] - before

        queue, body = self.queue(), b"x" * 40_000
        self.send(queue, *(Message(id=str(n), body=body) for n in range(600)))
        self.addCleanup(self.command, f"CLEAR QLOCAL({queue})")
        selector = Selector("JMSType = 'absent'")
        searcher = self.connect().create_receiver(queue, credit=0, options=selector)
        self.assertGreater(records_read_by_search(), 4000)
        self.assertLess(records_read_by_search(), 2000)

    def test_a_poison_message_goes_to_the_backout_queue_and_can_be_replayed(self):
        backouts, body = self.queue(), b"p" * 200_000
        queue = self.queue(attributes=f"BOTHRESH(2) BOQNAME({backouts})")
        poison = Message(id="m", body=body, durable=True, annotations={"x-own": 1})
        self.send(queue, poison, Message(body="next"))
        counts = [self.take(queue, Delivery.MODIFIED).delivery_count for _ in range(2)]
        self.assertEqual(counts, [0, 1])
        self.assertEqual(self.take(queue).body, "next")

        moved = self.take(backouts, options=Copy())
        self.assertEqual(moved.annotations["x-opt-mq-dead-reason"], 2362)
        self.assertEqual(moved.annotations["x-opt-mq-dead-queue"], queue)
        self.assertEqual(self.command(f"REPLAY QLOCAL({backouts})")["outcome"], "ok")
        back = self.take(queue, options=Selector("JMSMessageID = 'm'"))
        self.assertEqual((back.body, back.annotations), (body, {"x-own": 1}))
        self.assertEqual(self.shown(backouts, "CURDEPTH"), 0)

    def test_a_poison_message_with_nowhere_to_go_stays(self):
        self.command(f"ALTER QMGR DEADQ({self.queue(attributes='PUT(DISABLED)')})")
        self.addCleanup(self.command, "ALTER QMGR DEADQ(' ')")
        queue = self.queue("a", attributes="BOTHRESH(1) BOQNAME(MISSING)")
        counts = [self.take(queue, Delivery.MODIFIED).delivery_count for _ in range(3)]
        self.assertEqual(counts, [0, 1, 2])

    def test_each_kind_of_queue_has_its_own_dead_letter_queue(self):
        for kind, dead in zip(["NO", "YES"], self.dead_letter_queues()):
            queue = self.queue("bad", attributes=f"64BIT({kind})")
            self.take(queue, Delivery.REJECTED)
            letter = self.take(dead)
            self.assertEqual(letter.body, "bad")
            self.assertEqual(letter.annotations["x-opt-mq-dead-queue"], queue)
            self.assertEqual(letter.annotations["x-opt-mq-dead-qmgr"], "HOME")
            self.assertEqual(self.shown(queue, "CURDEPTH"), 0)

    def test_a_replay_picks_by_origin_and_leaves_what_its_queue_refuses(self):
        _, dead = self.dead_letter_queues()
        first, second = self.queue("a", "b"), self.queue("c")
        for queue in [first, second, first]:
            self.take(queue, Delivery.REJECTED)
        self.eventually(lambda: self.shown(dead, "CURDEPTH"), 3)
        self.command(f"ALTER QLOCAL({second}) PUT(DISABLED)")
        self.command(f"REPLAY QLOCAL({dead}) REASON(2362)")
        self.assertEqual(self.command(f"REPLAY QLOCAL({dead}) ORIGIN({second})")["reason"], 2051)
        self.assertEqual(self.browse(dead), ["a", "c", "b"])
        self.command(f"REPLAY QLOCAL({dead})")
        self.assertEqual([self.browse(first), self.browse(dead)], [["a", "b"], ["c"]])

    def test_a_message_on_a_transmission_queue_says_where_it_is_bound(self):
        xmitq = self.queue(attributes="USAGE(XMITQ)")
        self.command(f"DEFINE QREMOTE(R) RNAME(THERE) RQMNAME(FAR) XMITQ({xmitq}) REPLACE")
        bound = {"x-opt-mq-remote-queue": "THERE", "x-opt-mq-remote-qmgr": "FAR"}
        # The second's annotations, and its body, each take more than a frame.
        for own, body in [({}, "short"), ({"x-own": "a" * 100_000}, "b" * 300_000)]:
            self.send("R", Message(id="i", body=body, annotations=own or None))
            sent = self.take(xmitq, options=Selector("JMSMessageID = 'i'"))
            self.assertEqual((sent.body, sent.annotations), (body, own | bound))

    def test_a_temporary_queue_lasts_as_long_as_its_creators_link(self):
        creator = self.connection.create_receiver(None, dynamic=True)
        name = creator.link.remote_source.address
        self.assertEqual(self.shown(name, "DEFTYPE"), "TEMPDYN")
        replier = self.connect().create_sender(name)
        replier.send(Message(body="reply", durable=True))
        self.assertEqual(creator.receive().body, "reply")
        creator.close()
        self.eventually(lambda: self.shown(name, "DEFTYPE"), None)
        late = replier.send(Message(body="late"), error_states=[])
        self.assertIn("2052", late.remote.condition.description)

    def test_noshare_admits_one_getter(self):
        queue = self.queue(attributes="NOSHARE")
        self.connection.create_receiver(queue)
        with self.assertRaisesRegex(LinkDetached, "2042"):
            self.connect().create_receiver(queue)

    def test_a_first_trigger_describes_the_program_and_fires_when_nobody_serves(self):
        queue, initq = self.monitored("TRIGDATA('d')")
        self.send(queue, Message(body="before the monitor"))
        monitor = self.connection.create_receiver(initq, credit=9)
        trigger = monitor.receive()
        monitor.accept()
        fields = [trigger.properties[it] for it in ["QName", "ApplId", "TriggerData"]]
        self.assertEqual(fields, [queue, "/bin/serve", "d"])
        mqtm = bytes(trigger.body)
        self.assertEqual((len(mqtm), mqtm[:8]), (684, b"TM  \0\0\0\1"))
        self.assertEqual([mqtm[8:56].strip(), mqtm[556:].strip()], [queue.encode(), b"u"])

        self.send(queue, Message(body="second"))
        self.assertEqual(self.triggers(initq, monitor), 0)
        self.take(queue)
        self.assertEqual(self.triggers(initq, monitor), 1)

    def test_a_drained_queue_does_not_fire_again(self):
        queue, initq = self.monitored("")
        monitor = self.connection.create_receiver(initq, credit=9)
        for _ in range(5):
            self.send(queue, Message(durable=True))
            self.assertEqual(self.triggers(initq, monitor), 1)
            self.take(queue)

    def test_an_initiation_queue_that_is_an_alias_of_its_own_queue_gets_no_trigger(self):
        queue, _ = self.monitored("TRIGTYPE(EVERY) MAXDEPTH(100)")
        self.command(f"DEFINE QALIAS(LOOP) TARGET({queue}) REPLACE")
        self.command(f"ALTER QLOCAL({queue}) INITQ(LOOP)")
        self.connection.create_receiver("LOOP", credit=0)
        self.send(queue, Message(body="only"))
        self.assertEqual(self.browse(queue), ["only"])

    def test_an_every_trigger_counts_only_high_enough_priorities(self):
        queue, initq = self.monitored("TRIGTYPE(EVERY) TRIGMPRI(5)")
        monitor = self.connection.create_receiver(initq, credit=9)
        self.send(queue, *(Message(priority=it) for it in [5, 1, 9, 5]))
        for _ in range(3):
            self.assertEqual(monitor.receive().subject, "MQTRIG")
        with self.assertRaises(Timeout):
            monitor.receive(timeout=0.3)

    def test_a_depth_trigger_fires_once_and_switches_itself_off(self):
        queue, initq = self.monitored("TRIGTYPE(DEPTH) TRIGDPTH(3)")
        monitor = self.connection.create_receiver(initq, credit=9)
        self.send(queue, Message(), Message())
        self.assertEqual(self.triggers(initq, monitor), 0)
        self.send(queue, Message(), Message())
        self.assertEqual(monitor.receive().subject, "MQTRIG")
        self.assertIs(self.shown(queue, "TRIGGER"), False)
        self.assertEqual(self.triggers(initq, monitor), 0)


if __name__ == "__main__":
    unittest.main()
