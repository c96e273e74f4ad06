import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.BitSet;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * One connection sends numbered messages to FROM and another moves them to TO, both in
 * transactions, while the caller fails the queue manager over. Each line of input is answered once
 * both have committed more. At the end of input, TO must hold each number once.
 * The arguments are the failover URI, a user and a password.
 */
public final class Mover {
  private static final int MESSAGES_PER_TRANSACTION = 10;
  private static final int TRANSACTIONS_PER_ANSWER = 5;
  private static final long PAUSE_MS = 5;
  private static final long RETRY_MS = 100;
  private static final String NUMBER = "highbar_sequence";
  private static final String PADDING = "x".repeat(500);

  private final ConnectionFactory factory;
  private final AtomicLong failedTransactions = new AtomicLong();
  /** The numbers whose move was confirmed. Only the moving thread uses it. */
  private final BitSet confirmed = new BitSet();
  /** Every number below this is in a transaction whose commit was confirmed. */
  private volatile long sent;
  /** One more than the highest number whose move was confirmed. */
  private volatile long moved;
  private volatile boolean isSending = true;
  private volatile boolean isMoving = true;

  private Mover(ConnectionFactory factory) {
    this.factory = factory;
  }

  public static void main(String[] arguments) throws JMSException, InterruptedException {
    new Mover(new JmsConnectionFactory(arguments[1], arguments[2], arguments[0])).run();
  }

  private void run() throws JMSException, InterruptedException {
    Thread sender = start(this::send);
    Thread mover = start(this::move);
    for (Scanner input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
      long goal = sent + TRANSACTIONS_PER_ANSWER * MESSAGES_PER_TRANSACTION;
      while (moved < goal || sent < goal) {
        Thread.sleep(PAUSE_MS);
      }
      System.out.println("both have committed");
    }
    isSending = false;
    sender.join();
    isMoving = false;
    mover.join();
    long overtaken = check();
    System.out.printf(
        "%d messages, each once, %d of them out of order; %s commits failed%n",
        sent, overtaken, failedTransactions);
  }

  private static Thread start(Callable<Void> work) {
    Thread thread = new Thread(() -> {
      try {
        work.call();
      } catch (Exception | AssertionError failure) {
        failure.printStackTrace();
        System.exit(1);
      }
    });
    thread.start();
    return thread;
  }

  /** A commit that fails may have happened, so it is repeated under duplicate detection. */
  private Void send() throws JMSException, InterruptedException {
    try (Connection connection = factory.createConnection()) {
      Session session = connection.createSession(Session.SESSION_TRANSACTED);
      MessageProducer producer = session.createProducer(session.createQueue("FROM?producer=one"));
      while (isSending) {
        long end = sent + MESSAGES_PER_TRANSACTION;
        do {
          for (long number = sent; number < end; number++) {
            producer.send(message(session, number));
          }
        } while (!commit(session));
        sent = end;
        Thread.sleep(PAUSE_MS);
      }
    }
    return null;
  }

  /**
   * Nothing but the transaction keeps this from losing or doubling a message. A failed commit ends
   * the session, as Qpid JMS may leave unsettled what it received in a transaction in doubt.
   */
  private Void move() throws JMSException, InterruptedException {
    for (boolean isDone = false; !isDone; ) {
      try (Connection connection = factory.createConnection()) {
        connection.start();
        for (boolean isUsable = true; isUsable && !isDone; ) {
          Session session = connection.createSession(Session.SESSION_TRANSACTED);
          isDone = moveIn(session);
          isUsable = close(session);
        }
      }
    }
    return null;
  }

  /** Qpid JMS cannot close a session that a second failover has caught half recovered. */
  private static boolean close(Session session) {
    try {
      session.close();
      return true;
    } catch (JMSException failure) {
      System.out.println(failure);
      return false;
    }
  }

  /** Returns false when a commit fails, and true when there is no more to move. */
  private boolean moveIn(Session session) throws JMSException, InterruptedException {
    MessageConsumer consumer = session.createConsumer(session.createQueue("FROM"));
    MessageProducer producer = session.createProducer(session.createQueue("TO"));
    while (true) {
      boolean isLast = !isMoving;
      BitSet taken = new BitSet();
      for (int count = 0; count < 2 * MESSAGES_PER_TRANSACTION; count++) {
        Message message = consumer.receive(count == 0 ? 500 : 1);
        if (message == null) {
          break;
        }
        int number = (int) message.getLongProperty(NUMBER);
        assertFalse(number + " came again after its get was confirmed", confirmed.get(number));
        producer.send(message(session, number));
        taken.set(number);
      }
      if (!commit(session)) {
        return false;
      }
      confirmed.or(taken);
      moved = confirmed.length();
      if (isLast && taken.isEmpty()) {
        return true;
      }
    }
  }

  /** Returns how many came after one with a higher number. */
  private long check() throws JMSException {
    try (Connection connection = factory.createConnection()) {
      connection.start();
      Session session = connection.createSession();
      MessageConsumer consumer = session.createConsumer(session.createQueue("TO"));
      BitSet seen = new BitSet();
      long overtaken = 0;
      for (long count = 0; count < sent; count++) {
        Message message = JmsCase.next(consumer);
        int number = (int) message.getLongProperty(NUMBER);
        assertFalse(number + " is there twice", seen.get(number));
        assertEquals(number + PADDING, message.getBody(String.class));
        overtaken += number < seen.length() ? 1 : 0;
        seen.set(number);
      }
      assertEquals(sent, seen.nextClearBit(0));
      assertNull(consumer.receiveNoWait());
      return overtaken;
    }
  }

  private static Message message(Session session, long number) throws JMSException {
    Message message = session.createTextMessage(number + PADDING);
    message.setLongProperty(NUMBER, number);
    return message;
  }

  private boolean commit(Session session) throws InterruptedException {
    try {
      session.commit();
      return true;
    } catch (JMSException failure) {
      failedTransactions.incrementAndGet();
      System.out.println(failure);
      // With no connection a transaction fails at once.
      Thread.sleep(RETRY_MS);
      return false;
    }
  }
}
