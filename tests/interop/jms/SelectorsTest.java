import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;

import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.List;
import java.util.Map;
import org.junit.Test;

/** Message selectors, on consumers and browsers. */
public class SelectorsTest extends JmsCase {
  /** Each selector, and which of the messages of {@link #stock} it picks. */
  private static final String[][] PICKS = {
    {"colour = 'red'", "a"},
    {"colour <> 'red'", "b"},
    {"NOT (colour = 'red')", "b"},
    {"colour IS NULL", "c"},
    {"colour IS NOT NULL AND weight > 2", "b"},
    {"colour IN ('red', 'blue')", "a"},
    {"colour NOT IN ('red', 'blue')", "b"},
    {"colour LIKE 'r_d' OR colour LIKE '%een'", "ab"},
    {"code LIKE '10!%' ESCAPE '!'", "c"},
    {"weight BETWEEN 2 AND 3.5", "ab"},
    {"weight NOT BETWEEN 2 AND 3", "bc"},
    {"weight * 2 - 1 = 6", "b"},
    {"-weight < -1E9", "c"},
    {"weight = 2.0", "a"},
    {"weight = '2'", ""},
    {"urgent", "a"},
    {"urgent = false or weight > 100", "bc"},
    {"Colour = 'red'", ""},
    {"JMSType = 'b'", "b"},
    {"JMSPriority > 4", "a"},
    {"JMSPriority = 4", "b"},
    {"JMSDeliveryMode = 'NON_PERSISTENT'", "b"},
    {"JMSTimestamp > 0 AND JMSCorrelationID IS NULL", "abc"},
    {"JMSXGroupID = 'g'", "c"},
  };

  private void put(String text, int mode, int priority, Map<String, Object> properties)
      throws JMSException {
    Message message = session.createTextMessage(text);
    message.setJMSType(text);
    for (Map.Entry<String, Object> property : properties.entrySet()) {
      message.setObjectProperty(property.getKey(), property.getValue());
    }
    session.createProducer(queue).send(message, mode, priority, 0);
  }

  private void stock() throws JMSException {
    int kept = DeliveryMode.PERSISTENT;
    put("a", kept, 9, Map.of("colour", "red", "weight", (byte) 2, "urgent", true));
    Map<String, Object> green = Map.of("colour", "green", "weight", 3.5f, "urgent", false);
    put("b", DeliveryMode.NON_PERSISTENT, 4, green);
    put("c", kept, 0, Map.of("code", "10%", "weight", 1L << 40, "JMSXGroupID", "g"));
  }

  @Test
  public void selectorsPickWhatTheSpecificationSays() throws JMSException {
    stock();
    for (String[] pick : PICKS) {
      assertEquals(pick[0], pick[1], String.join("", browse(queue, pick[0])));
    }
  }

  @Test
  public void consumersLeaveWhatTheyDoNotSelect() throws JMSException {
    MessageConsumer waiting = session.createConsumer(queue, "colour = 'green'");
    stock();
    assertDelivery("b", 1, next(waiting));
    assertNull(waiting.receiveNoWait());
    assertEquals(List.of("a", "c"), browse(queue));
  }

  @Test
  public void selectedMessagesComeAgainAfterRollback() throws JMSException {
    stock();
    Session transacted = session(Session.SESSION_TRANSACTED);
    MessageConsumer consumer = transacted.createConsumer(queue, "weight > 3");
    for (int count = 1; count <= 2; count++) {
      assertDelivery("b", count, next(consumer));
      assertDelivery("c", count, next(consumer));
      transacted.rollback();
    }
  }
}
