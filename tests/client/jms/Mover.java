import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertTrue;

import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * One connection sends numbered messages to FROM and another moves them to TO, both in
 * transactions, while the caller fails the queue manager over. Each line of input is answered once
 * both have committed more. At the end of input, TO must hold each number once and in order.
 * The arguments are the failover URI, a user and a password.
 */
public final class Mover {
  private static final int MESSAGES_PER_TRANSACTION = 10;
  private static final int TRANSACTIONS_PER_ANSWER = 5;
  private static final long PAUSE_MS = 5;
  private static final String NUMBER = "highbar_sequence";
  private static final String PADDING = "x".repeat(500);

  private final ConnectionFactory factory;
  private final AtomicLong failedTransactions = new AtomicLong();
  /** Every number below these is in a transaction whose commit was confirmed. */
  private volatile long sent;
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
    check();
    System.out.printf(
        "%d messages, each once and in order; %s transactions failed or were left in doubt%n",
        sent, failedTransactions);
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

  /** Nothing but the transaction keeps this from losing or doubling a message. */
  private Void move() throws JMSException {
    try (Connection connection = factory.createConnection()) {
      connection.start();
      Session session = connection.createSession(Session.SESSION_TRANSACTED);
      MessageConsumer consumer = session.createConsumer(session.createQueue("FROM"));
      MessageProducer producer = session.createProducer(session.createQueue("TO"));
      while (isMoving || moved < sent) {
        long end = moved;
        for (int count = 0; count < 2 * MESSAGES_PER_TRANSACTION; count++) {
          Message message = consumer.receive(count == 0 ? 100 : 1);
          if (message == null) {
            break;
          }
          long number = message.getLongProperty(NUMBER);
          assertTrue(number + " came again after its get was confirmed", number >= moved);
          producer.send(message(session, number));
          end = number + 1;
        }
        if (end > moved && commit(session)) {
          moved = end;
        }
      }
    }
    return null;
  }

  private void check() throws JMSException {
    try (Connection connection = factory.createConnection()) {
      connection.start();
      Session session = connection.createSession();
      MessageConsumer consumer = session.createConsumer(session.createQueue("TO"));
      for (long number = 0; number < sent; number++) {
        Message message = JmsCase.next(consumer);
        assertEquals(number, message.getLongProperty(NUMBER));
        assertEquals(number + PADDING, message.getBody(String.class));
      }
      assertNull(consumer.receiveNoWait());
    }
  }

  private static Message message(Session session, long number) throws JMSException {
    Message message = session.createTextMessage(number + PADDING);
    message.setLongProperty(NUMBER, number);
    return message;
  }

  private boolean commit(Session session) {
    try {
      session.commit();
      return true;
    } catch (JMSException failure) {
      failedTransactions.incrementAndGet();
      System.out.println(failure);
      return false;
    }
  }
}
