import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import java.util.HashMap;
import java.util.Map;

/** Sends numbered requests, and expects one reply to each. */
public final class Requester {
  private Requester() {}

  static void askAll(Session session, Queue requests, int count) throws JMSException {
    Queue replies = session.createTemporaryQueue();
    MessageProducer producer = session.createProducer(requests);
    Map<String, String> awaited = new HashMap<>();
    for (int number = 0; number < count; number++) {
      Message request = session.createTextMessage("n" + number);
      request.setJMSReplyTo(replies);
      producer.send(request);
      awaited.put(request.getJMSMessageID(), "re: n" + number);
    }
    MessageConsumer consumer = session.createConsumer(replies);
    while (!awaited.isEmpty()) {
      Message reply = JmsCase.next(consumer);
      assertEquals(awaited.remove(reply.getJMSCorrelationID()), JmsCase.text(reply));
    }
    assertNull(consumer.receiveNoWait());
  }

  /** The arguments are a queue and a count. */
  public static void main(String[] arguments) throws JMSException {
    try (Connection connection = Highbar.factory().createConnection()) {
      connection.start();
      Session session = connection.createSession();
      askAll(session, session.createQueue(arguments[0]), Integer.parseInt(arguments[1]));
    }
  }
}
