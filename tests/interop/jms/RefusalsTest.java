import static org.junit.Assert.assertEquals;

import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.ResourceAllocationException;
import jakarta.jms.Session;
import jakarta.jms.Topic;
import java.util.List;
import org.junit.After;
import org.junit.Test;

/** A refusal is an exception that names its cause, and the session goes on. */
public class RefusalsTest extends JmsCase {
  @After
  public void theSessionStillWorksAndNothingSlippedThrough() throws JMSException {
    send(queue, "after");
    assertEquals(List.of("after"), browse(queue));
  }

  @Test
  public void topicsAreRefusedEvenWithTheNameOfSomeQueue() throws JMSException {
    Topic topic = session.createTopic(queue.getQueueName());
    assertRefused(JMSException.class, "topics", () -> session.createProducer(topic));
    assertRefused(JMSException.class, "topics", () -> session.createConsumer(topic));
    assertRefused(JMSException.class, "topics", session::createTemporaryTopic);
    MessageProducer anonymous = session.createProducer(null);
    assertRefused(
        JMSException.class, "topics", () -> anonymous.send(topic, session.createTextMessage("a")));
  }

  @Test
  public void subscriptionsAreRefused() throws JMSException {
    Session named = connect("jms.clientID=" + queue.getQueueName()).createSession();
    Topic topic = named.createTopic("PRICES");
    assertRefused(JMSException.class, "topics", () -> named.createDurableConsumer(topic, "s"));
    assertRefused(JMSException.class, "topics", () -> named.createSharedConsumer(topic, "s"));
  }

  @Test
  public void unknownQueuesAreInvalidDestinations() throws JMSException {
    Queue misspelt = session.createQueue("MISSPELT");
    MessageProducer anonymous = session.createProducer(null);
    Class<InvalidDestinationException> invalid = InvalidDestinationException.class;
    assertRefused(invalid, "2085", () -> session.createProducer(misspelt));
    assertRefused(invalid, "2085", () -> session.createConsumer(misspelt));
    assertRefused(invalid, "2085", () -> anonymous.send(misspelt, session.createMessage()));
  }

  @Test
  public void refusedSendsGiveTheReasonCode() throws JMSException {
    Queue small = define("MAXDEPTH(1) MAXMSGL(100)");
    assertRefused(JMSException.class, "2030", () -> send(small, "x".repeat(200)));
    send(small, "a");
    assertRefused(ResourceAllocationException.class, "2053", () -> send(small, "b"));
    Queue closed = define("PUT(DISABLED)");
    assertRefused(JMSException.class, "2051", () -> send(closed, "a"));
  }

  @Test
  public void exclusiveQueuesAdmitOneConsumer() throws JMSException {
    Queue exclusive = define("NOSHARE");
    session.createConsumer(exclusive);
    assertRefused(JMSException.class, "2042", () -> session.createConsumer(exclusive));
  }
}
