import javax.annotation.PostConstruct;
import javax.ejb.EJBException;
import javax.ejb.MessageDriven;
import javax.ejb.TransactionAttribute;
import javax.ejb.TransactionAttributeType;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageListener;
import javax.jms.Session;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** Answers each request through a pooled connection. A transaction here would need XA. */
@MessageDriven
@TransactionAttribute(TransactionAttributeType.NOT_SUPPORTED)
public class Responder implements MessageListener {
  private ConnectionFactory pool;

  /** Liberty injects only the adapter's own interface, so the standard one is looked up. */
  @PostConstruct
  void findPool() {
    try {
      pool = InitialContext.doLookup("jms/replies");
    } catch (NamingException cause) {
      throw new EJBException(cause);
    }
  }

  @Override
  public void onMessage(Message request) {
    try (Connection connection = pool.createConnection();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE)) {
      Message reply = session.createTextMessage("re: " + request.getBody(String.class));
      reply.setJMSCorrelationID(request.getJMSMessageID());
      session.createProducer(request.getJMSReplyTo()).send(reply);
    } catch (JMSException cause) {
      throw new EJBException(cause);
    }
  }
}
