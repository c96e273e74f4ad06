import static org.junit.Assert.assertEquals;

import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.List;
import org.junit.Test;

/** QueueBrowser. */
public class BrowsingTest extends JmsCase {
  @Test
  public void browsingTakesNothingAndCountsNothing() throws JMSException {
    assertEquals(List.of(), browse(queue));
    send(queue, "a", "b", "c");
    assertEquals(List.of("a", "b", "c"), browse(queue));
    assertEquals(List.of("a", "b", "c"), browse(queue));
    assertDelivery("a", 1, take(queue));
  }

  @Test
  public void browsersReachTheEndWithAnyPrefetchAndInTransactions() throws JMSException {
    List<String> texts = List.of("a", "b", "c", "d", "e");
    send(queue, texts.toArray(String[]::new));
    for (int prefetch : new int[] {0, 2}) {
      session = connect("jms.prefetchPolicy.all=" + prefetch).createSession();
      assertEquals(texts, browse(queue));
    }
    session = session(Session.SESSION_TRANSACTED);
    assertEquals(texts, browse(queue));
    session.commit();
    assertEquals(texts, browse(queue));
  }

  @Test
  public void browsersDoNotSeeWhatConsumersHold() throws JMSException {
    send(queue, "a");
    try (Session client = session(Session.CLIENT_ACKNOWLEDGE)) {
      MessageConsumer consumer = client.createConsumer(queue);
      next(consumer);
      assertEquals(List.of(), browse(queue));
    }
    assertEquals(List.of("a"), browse(queue));
  }
}
