import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import org.junit.Test;

/** Message groups, a single active consumer and consumer priorities. */
public class GroupsTest extends JmsCase {
  private void sendInGroup(String group, String... texts) throws JMSException {
    for (String text : texts) {
      Message message = session.createTextMessage(text);
      message.setStringProperty("JMSXGroupID", group);
      send(queue, message);
    }
  }

  private static void assertNext(MessageConsumer consumer, String... texts) throws JMSException {
    for (String text : texts) {
      assertEquals(text, text(next(consumer)));
    }
  }

  @Test
  public void groupsKeepTheirConsumerAndOrderThroughRollback() throws JMSException {
    Session transacted = session(Session.SESSION_TRANSACTED);
    MessageConsumer first = transacted.createConsumer(queue);
    sendInGroup("account-7", "a");
    assertNext(first, "a");
    MessageConsumer second = session.createConsumer(queue);
    sendInGroup("account-7", "b", "c", "d");
    assertNext(first, "b");
    transacted.rollback();
    assertNext(first, "a", "b");
    transacted.commit();
    assertNull(second.receiveNoWait());
    transacted.close();
    assertNext(second, "c", "d");
  }

  @Test
  public void otherGroupsGoPastAnyNumberOfMessagesOfStuckConsumers() throws JMSException {
    MessageConsumer stuck = session(Session.SESSION_TRANSACTED).createConsumer(queue);
    sendInGroup("stuck", "first");
    assertNext(stuck, "first");
    Session sending = session(Session.SESSION_TRANSACTED);
    MessageProducer producer = sending.createProducer(queue);
    for (int number = 1; number <= 12_000; number++) {
      Message message = sending.createTextMessage("more");
      message.setStringProperty("JMSXGroupID", "stuck");
      producer.send(message);
      if (number % 1000 == 0) {
        sending.commit();
      }
    }
    MessageConsumer other = session.createConsumer(queue);
    sendInGroup("other", "a", "b");
    assertNext(other, "a", "b");
    assertNull(other.receiveNoWait());
  }

  @Test
  public void overlongGroupsAreRefused() throws Exception {
    assertRefused(JMSException.class, "1024 bytes", () -> sendInGroup("g".repeat(1025), "a"));
    sendInGroup("g".repeat(1024), "b");
    assertDepth(1, queue);
  }

  @Test
  public void standbysTakeOverInOrder() throws JMSException {
    Queue single = define("ACTCONS(SINGLE)");
    MessageConsumer active = session.createConsumer(single);
    MessageConsumer standby = session.createConsumer(single);
    send(single, "a", "b", "c");
    assertNext(active, "a");
    assertNull(standby.receiveNoWait());
    active.close();
    assertNext(standby, "b", "c");
  }

  @Test
  public void higherPrioritiesAreServedFirst() throws JMSException {
    MessageConsumer low = session.createConsumer(queue);
    Queue urgent = session.createQueue(queue.getQueueName() + "?consumer-priority=5");
    MessageConsumer high = session.createConsumer(urgent);
    send(queue, "a", "b", "c", "d");
    assertNext(high, "a", "b", "c", "d");
    assertNull(low.receiveNoWait());
  }
}
