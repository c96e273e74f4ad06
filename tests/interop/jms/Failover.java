import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import jakarta.jms.TransactionRolledBackException;
import java.net.URI;
import org.apache.qpid.jms.JmsConnection;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Sends to ORDERS, and holds a message of WORK in a transaction, while its caller kills the queue
 * manager and starts it at another address. The argument is the failover URI.
 */
public final class Failover {
  private static final int SENDS_ON_EACH_SIDE = 50;
  private static final int SENDS_MAX = 1_000_000;

  private Failover() {}

  public static void main(String[] arguments) throws JMSException {
    try (Connection connection = new JmsConnectionFactory(arguments[0]).createConnection()) {
      connection.start();
      Session session = connection.createSession();
      session.createProducer(session.createQueue("WORK")).send(session.createTextMessage("job"));
      Session transacted = connection.createSession(Session.SESSION_TRANSACTED);
      MessageConsumer worker = transacted.createConsumer(transacted.createQueue("WORK"));
      JmsCase.next(worker);

      long sent = sendAcrossFailover((JmsConnection) connection, session);

      assertThrows(TransactionRolledBackException.class, transacted::commit);
      assertEquals("job", JmsCase.text(JmsCase.next(worker)));
      transacted.commit();
      MessageConsumer orders = session.createConsumer(session.createQueue("ORDERS"));
      for (long number = 0; number < sent; number++) {
        assertEquals(number, JmsCase.next(orders).getLongProperty("highbar_sequence"));
      }
      assertNull(orders.receiveNoWait());
    }
  }

  private static long sendAcrossFailover(JmsConnection connection, Session session)
      throws JMSException {
    URI first = connection.getConnectedURI();
    MessageProducer producer = session.createProducer(session.createQueue("ORDERS?producer=till"));
    long number = 0;
    for (int afterwards = 0; afterwards < SENDS_ON_EACH_SIDE && number < SENDS_MAX; number++) {
      send(session, producer, number);
      if (number == SENDS_ON_EACH_SIDE) {
        System.out.println("sending");
      }
      URI now = connection.getConnectedURI();
      afterwards += now == null || now.equals(first) ? 0 : 1;
    }
    // The kill may have fallen between two sends, so make sure of a repeat.
    send(session, producer, SENDS_ON_EACH_SIDE);
    return number;
  }

  private static void send(Session session, MessageProducer producer, long number)
      throws JMSException {
    Message order = session.createMessage();
    order.setLongProperty("highbar_sequence", number);
    producer.send(order);
  }
}
