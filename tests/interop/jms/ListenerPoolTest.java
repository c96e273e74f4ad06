import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.Session;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.junit.Test;
import org.messaginghub.pooled.jms.JmsPoolConnection;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;

/**
 * What an application server does for a message-driven bean: several listeners share a queue, and
 * each reply borrows a connection from a pool.
 */
public class ListenerPoolTest extends JmsCase {
  private static final int LISTENERS = 6;
  private static final int POOLED_CONNECTIONS = 2;
  private static final int REQUESTS = 200;

  private final Set<Connection> connectionsUsed = ConcurrentHashMap.newKeySet();
  private final List<Exception> failures = new CopyOnWriteArrayList<>();
  private final CountDownLatch allBusy = new CountDownLatch(LISTENERS);

  private void reply(ConnectionFactory pool, Message request) throws JMSException {
    try (Connection connection = pool.createConnection();
        Session borrowed = connection.createSession()) {
      connectionsUsed.add(((JmsPoolConnection) connection).getConnection());
      Message reply = borrowed.createTextMessage("re: " + text(request));
      reply.setJMSCorrelationID(request.getJMSMessageID());
      borrowed.createProducer(request.getJMSReplyTo()).send(reply);
    }
  }

  private void listen(Session listener, ConnectionFactory pool) throws JMSException {
    listener
        .createConsumer(queue)
        .setMessageListener(
            request -> {
              try {
                allBusy.countDown();
                allBusy.await(Highbar.PATIENCE_MS, TimeUnit.MILLISECONDS);
                if (text(request).endsWith("3") && !request.getJMSRedelivered()) {
                  listener.rollback();
                } else {
                  reply(pool, request);
                  listener.commit();
                }
              } catch (JMSException | InterruptedException cause) {
                failures.add(cause);
              }
            });
  }

  @Test
  public void everyRequestIsAnsweredOnceThroughFewConnections() throws Exception {
    JmsPoolConnectionFactory pool = new JmsPoolConnectionFactory();
    pool.setConnectionFactory(Highbar.factory());
    pool.setMaxConnections(POOLED_CONNECTIONS);
    closeLater(pool::stop);
    Connection listening = connect("jms.prefetchPolicy.all=1");
    for (int count = 0; count < LISTENERS; count++) {
      listen(listening.createSession(Session.SESSION_TRANSACTED), pool);
    }

    Requester.askAll(session, queue, REQUESTS);
    assertDepth(0, queue);
    assertEquals(List.of(), failures);
    assertEquals("listeners that never had a request", 0, allBusy.getCount());
    assertTrue(connectionsUsed.size() <= POOLED_CONNECTIONS);
  }
}
