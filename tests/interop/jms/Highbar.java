import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.net.URI;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.qpid.jms.JmsConnectionFactory;

/** The queue manager at HIGHBAR_URL, with the Qpid JMS options in HIGHBAR_JMS_OPTIONS. */
final class Highbar {
  /** Only there to turn a hang into a failure, so it allows for an emulator on a busy machine. */
  static final long PATIENCE_MS = 60_000;

  private static Connection shared;
  private static Session session;
  private static MessageProducer commands;
  private static MessageConsumer replies;

  private Highbar() {}

  static JmsConnectionFactory factory(String... options) {
    URI url = URI.create(System.getenv("HIGHBAR_URL"));
    StringBuilder uri = new StringBuilder(url.getScheme() + "://" + url.getHost());
    uri.append(":" + url.getPort() + "?jms.connectTimeout=" + PATIENCE_MS);
    uri.append("&jms.requestTimeout=" + PATIENCE_MS + "&jms.sendTimeout=" + PATIENCE_MS);
    uri.append(System.getenv().getOrDefault("HIGHBAR_JMS_OPTIONS", ""));
    for (String option : options) {
      uri.append("&" + option);
    }
    JmsConnectionFactory factory = new JmsConnectionFactory(uri.toString());
    if (url.getUserInfo() != null) {
      String[] login = url.getUserInfo().split(":", 2);
      factory.setUsername(login[0]);
      factory.setPassword(login[1]);
    }
    return factory;
  }

  /** One connection serves most tests, because a login is slow on purpose. */
  static synchronized Connection connection() throws JMSException {
    if (shared == null) {
      shared = factory().createConnection();
      shared.start();
      session = shared.createSession();
      replies = session.createConsumer(session.createQueue("$admin"));
      commands = session.createProducer(session.createQueue("$admin"));
    }
    return shared;
  }

  /** Runs a command that must succeed, and returns the JSON of its reply. */
  static synchronized String command(String text) throws JMSException {
    connection();
    Message request = session.createTextMessage(text);
    commands.send(request);
    Message reply = replies.receive(PATIENCE_MS);
    String json = reply.getBody(String.class);
    boolean isAnswer = request.getJMSMessageID().equals(reply.getJMSCorrelationID());
    if (!isAnswer || !json.contains("\"outcome\":\"ok\"")) {
      throw new AssertionError(text + ": " + json);
    }
    return json;
  }

  /** The number that a command shows for a keyword. */
  static long number(String command, String keyword) throws JMSException {
    String json = command(command);
    Matcher found = Pattern.compile("\"" + keyword + "\":(\\d+)").matcher(json);
    if (!found.find()) {
      throw new AssertionError("no " + keyword + " in " + json);
    }
    return Long.parseLong(found.group(1));
  }
}
