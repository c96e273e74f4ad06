import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import java.util.ArrayList;
import java.util.List;
import org.junit.Test;

/** The two ways in which a requester finds its reply. */
public class RequestReplyTest extends JmsCase {
  private Message request(Session from, String text, Destination replyTo) throws JMSException {
    Message request = from.createTextMessage(text);
    request.setJMSReplyTo(replyTo);
    from.createProducer(queue).send(request);
    return request;
  }

  /** Answers as MQ programs do: the reply's correlation ID is the request's message ID. */
  private Message serve() throws JMSException {
    Message request = take(queue);
    Message reply = session.createTextMessage("re: " + text(request));
    reply.setJMSCorrelationID(request.getJMSMessageID());
    send(request.getJMSReplyTo(), reply);
    return request;
  }

  private static MessageConsumer awaiting(Session in, Message request) throws JMSException {
    String selector = "JMSCorrelationID = '" + request.getJMSMessageID() + "'";
    return in.createConsumer(request.getJMSReplyTo(), selector);
  }

  @Test
  public void requestersShareOneReplyQueueWithEveryKindOfId() throws Exception {
    Queue replies = define("");
    for (String kind : List.of("DEFAULT", "UUID", "UUID_STRING", "PREFIXED_UUID_STRING")) {
      Session requester = connect("jms.messageIDPolicy.messageIDType=" + kind).createSession();
      List<Message> requests = new ArrayList<>();
      for (String text : List.of("a", "b", "c")) {
        requests.add(request(requester, text, replies));
      }
      MessageConsumer early = awaiting(requester, requests.get(2));
      serve();
      serve();
      assertNull(kind, early.receiveNoWait());
      serve();
      assertEquals(kind, "re: c", text(next(early)));
      assertEquals(kind, "re: b", text(next(awaiting(requester, requests.get(1)))));
      assertEquals(kind, "re: a", text(next(awaiting(requester, requests.get(0)))));
    }
    assertDepth(0, replies);
  }

  @Test
  public void correlationIdsOfTheApplicationsOwnAreFound() throws JMSException {
    List<String> ids = List.of("order 7", "it's", "ID:AMQP_ULONG:7", "ID:AMQP_BINARY:00FF", "ID:x");
    for (String id : ids) {
      Message reply = session.createTextMessage(id);
      reply.setJMSCorrelationID(id);
      send(queue, reply);
    }
    for (String id : ids) {
      assertEquals(List.of(id), browse(queue, "JMSCorrelationID='" + id.replace("'", "''") + "'"));
    }
  }

  @Test
  public void temporaryQueuesCarryRepliesBetweenConnections() throws JMSException {
    Session requester = connect().createSession();
    TemporaryQueue replies = requester.createTemporaryQueue();
    // A temporary queue outlives its consumers.
    for (String text : List.of("a", "b")) {
      Message request = request(requester, text, replies);
      assertTrue(serve().getJMSReplyTo() instanceof TemporaryQueue);
      try (MessageConsumer consumer = requester.createConsumer(replies)) {
        Message reply = next(consumer);
        assertEquals("re: " + text, text(reply));
        assertEquals(request.getJMSMessageID(), reply.getJMSCorrelationID());
      }
    }
  }

  @Test
  public void temporaryQueuesEndWithDeleteOrTheirConnection() throws Exception {
    Connection connection = connect();
    Session requester = connection.createSession();
    TemporaryQueue deleted = requester.createTemporaryQueue();
    TemporaryQueue abandoned = requester.createTemporaryQueue();
    requester.close();
    send(session.createQueue(deleted.getQueueName()), "outlives the session");
    deleted.delete();
    assertGone(deleted);
    connection.close();
    assertGone(abandoned);
  }

  private void assertGone(TemporaryQueue gone) throws Exception {
    eventually(
        true,
        () -> {
          try {
            send(session.createQueue(gone.getQueueName()), "late");
            return false;
          } catch (InvalidDestinationException expected) {
            return true;
          }
        });
  }
}
