import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.List;
import org.junit.Before;
import org.junit.Test;

/** Transacted sessions. */
public class TransactionsTest extends JmsCase {
  private Session transacted;

  @Before
  public void begin() throws JMSException {
    transacted = session(Session.SESSION_TRANSACTED);
  }

  @Test
  public void sendsAppearAtCommitAndVanishAtRollback() throws JMSException {
    MessageProducer producer = transacted.createProducer(queue);
    producer.send(transacted.createTextMessage("undone"));
    transacted.rollback();
    producer.send(transacted.createTextMessage("a"));
    producer.send(transacted.createTextMessage("b"));
    assertEquals(List.of(), browse(queue));
    transacted.commit();
    assertEquals(List.of("a", "b"), browse(queue));
  }

  @Test
  public void rollbackKeepsTheOrderAndCountsOnlyWhatWasReceived() throws Exception {
    send(queue, "a", "b", "c");
    MessageConsumer consumer = transacted.createConsumer(queue);
    for (int count = 1; count <= 3; count++) {
      assertDelivery("a", count, next(consumer));
      assertDelivery("b", count, next(consumer));
      transacted.rollback();
    }
    assertDelivery("a", 4, next(consumer));
    assertDelivery("b", 4, next(consumer));
    assertDelivery("c", 1, next(consumer));
    transacted.commit();
    assertDepth(0, queue);
  }

  @Test
  public void receivesAndSendsOnSeveralQueuesAreOneUnit() throws Exception {
    List<Queue> targets = List.of(define(""), define("64BIT(NO)"));
    send(queue, "a");
    MessageConsumer consumer = transacted.createConsumer(queue);
    MessageProducer producer = transacted.createProducer(null);
    for (boolean commits : new boolean[] {false, true}) {
      String text = text(next(consumer));
      for (Queue target : targets) {
        producer.send(target, transacted.createTextMessage(text));
      }
      if (commits) {
        transacted.commit();
      } else {
        transacted.rollback();
      }
      assertDepth(commits ? 0 : 1, queue);
      for (Queue target : targets) {
        assertEquals(commits ? List.of("a") : List.of(), browse(target));
      }
    }
  }

  @Test
  public void workOutlivesItsProducerAndConsumer() throws Exception {
    Queue target = define("");
    send(queue, "a");
    try (MessageConsumer consumer = transacted.createConsumer(queue);
        MessageProducer producer = transacted.createProducer(target)) {
      producer.send(next(consumer));
    }
    transacted.commit();
    assertDepth(0, queue);
    assertEquals(List.of("a"), browse(target));
  }

  @Test
  public void sessionsOfOneConnectionCommitApart() throws JMSException {
    Session other = session(Session.SESSION_TRANSACTED);
    transacted.createProducer(queue).send(transacted.createTextMessage("begun first"));
    other.createProducer(queue).send(other.createTextMessage("committed first"));
    other.commit();
    assertEquals(List.of("committed first"), browse(queue));
    transacted.commit();
    assertEquals(List.of("committed first", "begun first"), browse(queue));
  }

  @Test
  public void closingRollsBack() throws Exception {
    Queue target = define("");
    send(queue, "a");
    transacted.createProducer(target).send(next(transacted.createConsumer(queue)));
    transacted.close();
    try (Connection connection = connect()) {
      Session other = connection.createSession(Session.SESSION_TRANSACTED);
      other.createProducer(target).send(next(other.createConsumer(queue)));
    }
    assertDelivery("a", 3, take(queue));
    assertDepth(0, target);
  }

  @Test
  public void refusedSendsFailTheCommitAndLoseNothing() throws Exception {
    Queue small = define("MAXDEPTH(1)");
    send(queue, "request");
    MessageConsumer consumer = transacted.createConsumer(queue);
    MessageProducer producer = transacted.createProducer(small);
    next(consumer);
    producer.send(transacted.createTextMessage("fits"));
    producer.send(transacted.createTextMessage("does not"));
    assertRefused(JMSException.class, "2003 MQRC_BACKED_OUT: 2053", transacted::commit);
    assertDepth(0, small);

    assertDelivery("request", 2, next(consumer));
    producer.send(transacted.createTextMessage("again"));
    transacted.commit();
    assertEquals(List.of("again"), browse(small));
  }

  @Test
  public void emptyTransactionsEndEitherWay() throws JMSException {
    MessageConsumer consumer = transacted.createConsumer(queue);
    transacted.commit();
    assertNull(consumer.receiveNoWait());
    transacted.rollback();
    send(queue, "a");
    assertDelivery("a", 1, next(consumer));
  }
}
