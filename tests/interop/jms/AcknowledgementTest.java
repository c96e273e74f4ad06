import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;

import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.Test;

/** When a message leaves its queue, and when it comes again. */
public class AcknowledgementTest extends JmsCase {
  private static final int INDIVIDUAL_ACKNOWLEDGE = 101;
  private static final int NO_ACKNOWLEDGE = 100;
  private static final int[] PREFETCHES = {0, 1, 1000};

  private Session prefetching(int count) throws JMSException {
    return connect("jms.prefetchPolicy.all=" + count).createSession();
  }

  @Test
  public void automaticModesRemoveWhatWasReceived() throws Exception {
    int[] modes = {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, NO_ACKNOWLEDGE};
    for (int mode : modes) {
      send(queue, "a", "b");
      try (MessageConsumer consumer = session(mode).createConsumer(queue)) {
        assertDelivery("a", 1, next(consumer));
        assertDelivery("b", 1, next(consumer));
      }
      assertDepth(0, queue);
    }
  }

  @Test
  public void recoverRepeatsWhatWasNotAcknowledged() throws Exception {
    send(queue, "a", "b", "c");
    Session client = session(Session.CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = client.createConsumer(queue);
    next(consumer).acknowledge();
    for (int count = 1; count <= 3; count++) {
      assertDelivery("b", count, next(consumer));
      assertDelivery("c", count, next(consumer));
      client.recover();
    }
    assertDepth(2, queue);
    next(consumer);
    next(consumer).acknowledge();
    assertDepth(0, queue);
  }

  @Test
  public void closingSessionsCountsOnlyWhatTheApplicationSaw() throws JMSException {
    send(queue, "seen", "prefetched");
    for (int count = 1; count <= 3; count++) {
      try (Session client = session(Session.CLIENT_ACKNOWLEDGE)) {
        assertDelivery("seen", count, next(client.createConsumer(queue)));
      }
    }
    MessageConsumer consumer = session.createConsumer(queue);
    assertDelivery("seen", 4, next(consumer));
    assertDelivery("prefetched", 1, next(consumer));
  }

  @Test
  public void closingConsumersGivesPrefetchedMessagesBackUncounted() throws JMSException {
    Queue wary = define("BOTHRESH(1) BOQNAME('" + queue.getQueueName() + "')");
    send(wary, "a", "b", "c");
    for (String text : List.of("a", "b", "c")) {
      assertDelivery(text, 1, take(wary));
    }
  }

  @Test
  public void closingConnectionsGivesMessagesToAnother() throws JMSException {
    send(queue, "a");
    try (Connection first = connect()) {
      next(first.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue));
    }
    assertDelivery("a", 2, take(queue));
  }

  @Test
  public void messagesCanBeAcknowledgedOutOfOrder() throws JMSException {
    send(queue, "a", "b", "c");
    try (Session individual = session(INDIVIDUAL_ACKNOWLEDGE)) {
      MessageConsumer consumer = individual.createConsumer(queue);
      List<Message> held = List.of(next(consumer), next(consumer), next(consumer));
      held.get(1).acknowledge();
    }
    assertEquals(List.of("a", "c"), browse(queue));
  }

  @Test
  public void listenersThatRollBackSendPoisonToTheBackoutQueue() throws Exception {
    Queue backouts = define("");
    Queue work = define("BOTHRESH(3) BOQNAME('" + backouts.getQueueName() + "')");
    send(work, "poison");
    JMSContext listening = closeLater(Highbar.factory().createContext(Session.SESSION_TRANSACTED));
    AtomicInteger attempts = new AtomicInteger();
    listening
        .createConsumer(work)
        .setMessageListener(
            message -> {
              attempts.incrementAndGet();
              listening.rollback();
            });
    assertEquals("poison", text(take(backouts)));
    assertEquals(3, attempts.get());
    assertDepth(0, work);
  }

  @Test
  public void redeliveryPoliciesCanRejectToTheDeadLetterQueue() throws Exception {
    Queue dead = define("");
    Highbar.command("ALTER QMGR DEADQ('" + dead.getQueueName() + "')");
    closeLater(() -> Highbar.command("ALTER QMGR DEADQ(' ')"));
    send(queue, "poison");
    String policy = "jms.redeliveryPolicy.";
    Connection strict = connect(policy + "maxRedeliveries=1", policy + "outcome=REJECTED");
    Session transacted = strict.createSession(Session.SESSION_TRANSACTED);
    MessageConsumer consumer = transacted.createConsumer(queue);
    for (int count = 1; count <= 2; count++) {
      assertDelivery("poison", count, next(consumer));
      transacted.rollback();
    }
    send(queue, "good");
    assertDelivery("good", 1, next(consumer));
    transacted.commit();
    assertEquals("poison", text(take(dead)));
  }

  @Test
  public void anEmptyQueueAnswersEveryDrain() throws JMSException {
    for (int prefetch : PREFETCHES) {
      try (MessageConsumer consumer = prefetching(prefetch).createConsumer(queue)) {
        for (int round = 0; round < 1000; round++) {
          assertNull(round % 500 == 0 ? consumer.receive(100) : consumer.receiveNoWait());
        }
        send(queue, "a");
        assertDelivery("a", 1, next(consumer));
      }
    }
  }

  @Test
  public void sweptQueuesNeverLookEmpty() throws JMSException {
    // Half as much again as the queue manager's MQM of 8 MB.
    int each = 100;
    byte[] body = new byte[42_000];
    Session transacted = session(Session.SESSION_TRANSACTED);
    MessageProducer producer = transacted.createProducer(queue);
    for (int number = 0; number < each * PREFETCHES.length; number++) {
      BytesMessage message = transacted.createBytesMessage();
      message.writeInt(number);
      message.writeBytes(body);
      producer.send(message);
      if (number % 10 == 9) {
        transacted.commit();
      }
    }
    int expected = 0;
    for (int prefetch : PREFETCHES) {
      try (MessageConsumer consumer = prefetching(prefetch).createConsumer(queue)) {
        for (int round = 0; round < each; round++) {
          Message message = round % 2 == 0 ? consumer.receiveNoWait() : consumer.receive(1);
          assertEquals(expected++, ((BytesMessage) message).readInt());
        }
      }
    }
  }
}
