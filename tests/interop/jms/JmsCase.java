import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.Enumeration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import org.junit.After;
import org.junit.Before;
import org.junit.function.ThrowingRunnable;

/** A session and an empty queue for each test, and the steps that tests share. */
public abstract class JmsCase {
  private final Deque<AutoCloseable> opened = new ArrayDeque<>();
  Session session;
  Queue queue;

  @Before
  public void open() throws JMSException {
    session = session(Session.AUTO_ACKNOWLEDGE);
    queue = define("");
  }

  @After
  public void close() throws Exception {
    while (!opened.isEmpty()) {
      opened.pop().close();
    }
  }

  <T extends AutoCloseable> T closeLater(T resource) {
    opened.push(resource);
    return resource;
  }

  Session session(int mode) throws JMSException {
    return closeLater(Highbar.connection().createSession(mode == Session.SESSION_TRANSACTED, mode));
  }

  /** A started connection of the test's own. */
  Connection connect(String... options) throws JMSException {
    Connection connection = closeLater(Highbar.factory(options).createConnection());
    connection.start();
    return connection;
  }

  Queue define(String attributes) throws JMSException {
    String name = "JMS." + UUID.randomUUID().toString().replace("-", "");
    Highbar.command("DEFINE QLOCAL('" + name + "') " + attributes);
    return session.createQueue(name);
  }

  void send(Destination to, String... texts) throws JMSException {
    try (MessageProducer producer = session.createProducer(to)) {
      for (String text : texts) {
        producer.send(session.createTextMessage(text));
      }
    }
  }

  void send(Destination to, Message message) throws JMSException {
    try (MessageProducer producer = session.createProducer(to)) {
      producer.send(message);
    }
  }

  Message take(Queue from) throws JMSException {
    try (MessageConsumer consumer = session.createConsumer(from)) {
      return next(consumer);
    }
  }

  List<String> browse(Queue from) throws JMSException {
    return browse(from, null);
  }

  List<String> browse(Queue from, String selector) throws JMSException {
    List<String> texts = new ArrayList<>();
    try (QueueBrowser browser = session.createBrowser(from, selector)) {
      for (Enumeration<?> rest = browser.getEnumeration(); rest.hasMoreElements(); ) {
        texts.add(text((Message) rest.nextElement()));
      }
    }
    return texts;
  }

  static Message next(MessageConsumer consumer) throws JMSException {
    Message message = consumer.receive(Highbar.PATIENCE_MS);
    assertNotNull("no message came", message);
    return message;
  }

  static String text(Message message) throws JMSException {
    return message.getBody(String.class);
  }

  static void assertDelivery(String text, int count, Message message) throws JMSException {
    assertEquals(text, text(message));
    assertEquals(text, count, message.getIntProperty("JMSXDeliveryCount"));
    assertEquals(text, count > 1, message.getJMSRedelivered());
  }

  static void assertDepth(long depth, Queue of) throws Exception {
    String command = "DISPLAY QLOCAL('" + of.getQueueName() + "') CURDEPTH";
    eventually(depth, () -> Highbar.number(command, "CURDEPTH"));
  }

  static void assertRefused(Class<? extends JMSException> kind, String cause, ThrowingRunnable it) {
    String said = assertThrows(kind, it).getMessage();
    assertTrue(said, said.contains(cause));
  }

  static <T> void eventually(T expected, Callable<T> read) throws Exception {
    long deadline = System.currentTimeMillis() + Highbar.PATIENCE_MS;
    while (!expected.equals(read.call()) && System.currentTimeMillis() < deadline) {
      Thread.sleep(20);
    }
    assertEquals(expected, read.call());
  }
}
