import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertTrue;

import jakarta.jms.BytesMessage;
import jakarta.jms.CompletionListener;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.message.JmsMessage;
import org.junit.Test;

/** What is sent is what arrives, in the order that its headers ask for. */
public class MessagesTest extends JmsCase {
  private static final Map<String, Object> PRIMITIVES =
      Map.of(
          "flag", true,
          "octet", Byte.MIN_VALUE,
          "small", Short.MIN_VALUE,
          "medium", Integer.MIN_VALUE,
          "large", Long.MAX_VALUE,
          "single", Float.MIN_VALUE,
          "twice", Double.NaN,
          "words", "thé 茶 🍵",
          "blank", "");

  private <T extends Message> T echo(Message message, Class<T> kind) throws JMSException {
    send(queue, message);
    return kind.cast(take(queue));
  }

  @Test
  public void textComesBack() throws JMSException {
    for (String text : new String[] {"thé 茶 🍵\0", "", null}) {
      assertEquals(text, echo(session.createTextMessage(text), TextMessage.class).getText());
    }
  }

  @Test
  public void bytesComeBackAcrossFrames() throws JMSException {
    for (int size : new int[] {0, 1, 65_400, 65_536, 1_500_000}) {
      byte[] sent = new byte[size];
      new Random(size).nextBytes(sent);
      BytesMessage message = session.createBytesMessage();
      message.writeBytes(sent);
      BytesMessage back = echo(message, BytesMessage.class);
      byte[] received = new byte[(int) back.getBodyLength()];
      back.readBytes(received);
      assertArrayEquals(sent, received);
    }
  }

  @Test
  public void mapsComeBack() throws JMSException {
    MapMessage message = session.createMapMessage();
    for (Map.Entry<String, Object> entry : PRIMITIVES.entrySet()) {
      message.setObject(entry.getKey(), entry.getValue());
    }
    message.setChar("letter", 'é');
    message.setBytes("bytes", new byte[] {0, -1});
    MapMessage back = echo(message, MapMessage.class);
    for (Map.Entry<String, Object> entry : PRIMITIVES.entrySet()) {
      assertEquals(entry.getValue(), back.getObject(entry.getKey()));
    }
    assertEquals('é', back.getChar("letter"));
    assertArrayEquals(new byte[] {0, -1}, back.getBytes("bytes"));
  }

  @Test
  public void streamsComeBack() throws JMSException {
    StreamMessage message = session.createStreamMessage();
    for (Object value : PRIMITIVES.values()) {
      message.writeObject(value);
    }
    StreamMessage back = echo(message, StreamMessage.class);
    for (Object value : PRIMITIVES.values()) {
      assertEquals(value, back.readObject());
    }
  }

  @Test
  public void objectsAndBodilessMessagesComeBack() throws JMSException {
    BigDecimal price = new BigDecimal("2.50");
    assertEquals(price, echo(session.createObjectMessage(price), ObjectMessage.class).getObject());
    assertEquals(JmsMessage.class, echo(session.createMessage(), Message.class).getClass());
  }

  @Test
  public void propertiesKeepTheirTypes() throws JMSException {
    Message message = session.createMessage();
    for (Map.Entry<String, Object> entry : PRIMITIVES.entrySet()) {
      message.setObjectProperty(entry.getKey(), entry.getValue());
    }
    message.setStringProperty("nothing", null);
    Message back = echo(message, Message.class);
    for (Map.Entry<String, Object> entry : PRIMITIVES.entrySet()) {
      assertEquals(entry.getValue(), back.getObjectProperty(entry.getKey()));
    }
    assertTrue(back.propertyExists("nothing"));
    assertNull(back.getObjectProperty("nothing"));
  }

  @Test
  public void headersComeBack() throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    for (int mode : new int[] {DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT}) {
      Message sent = session.createTextMessage("a");
      sent.setJMSCorrelationIDAsBytes(new byte[] {0, 1, -1});
      sent.setJMSReplyTo(session.createQueue("REPLIES"));
      sent.setJMSType("order");
      sent.setStringProperty("JMSXGroupID", "table 4");
      sent.setIntProperty("JMSXGroupSeq", 2);
      producer.send(sent, mode, 7, 600_000);
      Message back = take(queue);
      assertDelivery("a", 1, back);
      assertEquals(sent.getJMSMessageID(), back.getJMSMessageID());
      assertEquals(sent.getJMSTimestamp(), back.getJMSTimestamp());
      assertEquals(sent.getJMSExpiration(), back.getJMSExpiration());
      assertArrayEquals(new byte[] {0, 1, -1}, back.getJMSCorrelationIDAsBytes());
      assertEquals(sent.getJMSReplyTo(), back.getJMSReplyTo());
      assertEquals(queue, back.getJMSDestination());
      assertEquals(List.of(mode, 7), List.of(back.getJMSDeliveryMode(), back.getJMSPriority()));
      assertEquals("order", back.getJMSType());
      assertEquals("table 4", back.getStringProperty("JMSXGroupID"));
      assertEquals(2, back.getIntProperty("JMSXGroupSeq"));
    }
  }

  @Test
  public void higherPrioritiesComeFirst() throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    for (int priority : new int[] {4, 0, 9, 3, 5, 1, 8, 2, 7, 6}) {
      producer.send(session.createMessage(), DeliveryMode.PERSISTENT, priority, 0);
    }
    MessageConsumer consumer = session.createConsumer(queue);
    for (int priority = 9; priority >= 0; priority--) {
      assertEquals(priority, next(consumer).getJMSPriority());
    }
  }

  @Test
  public void theQueueManagerDropsWhatHasExpired() throws Exception {
    MessageProducer producer = session.createProducer(queue);
    producer.send(session.createTextMessage("stale"), DeliveryMode.PERSISTENT, 4, 50);
    producer.send(session.createTextMessage("fresh"), DeliveryMode.PERSISTENT, 4, 600_000);
    assertDepth(1, queue);
    assertEquals("fresh", text(take(queue)));
  }

  @Test
  public void oneProducerSendsToSeveralQueues() throws JMSException {
    Queue other = define("");
    MessageProducer producer = session.createProducer(null);
    producer.send(queue, session.createTextMessage("a"));
    producer.send(other, session.createTextMessage("b"));
    producer.send(queue, session.createTextMessage("c"));
    assertEquals(List.of("a", "c"), browse(queue));
    assertEquals(List.of("b"), browse(other));
  }

  @Test
  public void asynchronousSendsCompleteInOrder() throws Exception {
    // More than one grant of credit.
    int count = 1500;
    BlockingQueue<Object> outcomes = new LinkedBlockingQueue<>();
    JMSContext context = closeLater(Highbar.factory().createContext());
    for (int number = 0; number < count; number++) {
      int sent = number;
      CompletionListener listener =
          new CompletionListener() {
            @Override
            public void onCompletion(Message message) {
              outcomes.add(sent);
            }

            @Override
            public void onException(Message message, Exception cause) {
              outcomes.add(cause);
            }
          };
      context.createProducer().setAsync(listener).send(queue, "n" + number);
    }
    MessageConsumer consumer = session.createConsumer(queue);
    for (int number = 0; number < count; number++) {
      assertEquals(number, outcomes.poll(Highbar.PATIENCE_MS, TimeUnit.MILLISECONDS));
      assertEquals("n" + number, text(next(consumer)));
    }
  }
}
