import static org.junit.Assert.assertEquals;

import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.List;
import org.junit.Test;

/** A message with a delivery delay is held until its time, and holds up no other. */
public class DelaysTest extends JmsCase {
  private static final long HOUR_MS = 3_600_000;

  @Test
  public void nearMessagesPassFarOnes() throws JMSException {
    MessageProducer producer = session.createProducer(queue);
    producer.setDeliveryDelay(HOUR_MS);
    producer.send(session.createTextMessage("far"));
    producer.setDeliveryDelay(300);
    producer.send(session.createTextMessage("near"));
    Message near = take(queue);
    assertDelivery("near", 1, near);
    assertEquals(near.getJMSTimestamp() + 300, near.getJMSDeliveryTime());
    assertEquals(List.of(), browse(queue));
    assertEquals(1, delayed());
  }

  @Test
  public void onlyCommittedMessagesWait() throws JMSException {
    Session transacted = session(Session.SESSION_TRANSACTED);
    MessageProducer producer = transacted.createProducer(queue);
    producer.setDeliveryDelay(HOUR_MS);
    producer.send(transacted.createTextMessage("undone"));
    transacted.rollback();
    producer.send(transacted.createTextMessage("done"));
    transacted.commit();
    assertEquals(List.of(), browse(queue));
    assertEquals(1, delayed());
  }

  private long delayed() throws JMSException {
    return Highbar.number("DISPLAY QSTATUS('" + queue.getQueueName() + "') DELAYED", "DELAYED");
  }
}
