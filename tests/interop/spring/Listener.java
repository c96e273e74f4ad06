import jakarta.jms.ConnectionFactory;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.concurrent.Semaphore;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.jms.annotation.JmsListener;
import org.springframework.jms.config.JmsListenerEndpointRegistry;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/**
 * A Spring Boot application with no setting but the address in HIGHBAR_URL. It prints each message
 * of WORK, and does what the message says: halt, throw, or wait for the line "go" on its input.
 * The line "restart" closes the application in good order and starts it again.
 */
@SpringBootConfiguration(proxyBeanMethods = false)
@EnableAutoConfiguration
public class Listener {
  private static final Semaphore GO = new Semaphore(0);

  @Bean
  ConnectionFactory connectionFactory() {
    return new JmsConnectionFactory(System.getenv("HIGHBAR_URL"));
  }

  @JmsListener(id = "work", destination = "WORK")
  void take(String body) throws InterruptedException {
    System.out.println("saw " + body + ".");
    switch (body.split(" ")[0]) {
      case "halt" -> Runtime.getRuntime().halt(3);
      case "throw" -> throw new IllegalStateException("the listener failed");
      case "wait" -> GO.acquire();
      default -> { }
    }
  }

  public static void main(String[] arguments) throws IOException {
    ConfigurableApplicationContext application = start();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      if (line.equals("restart")) {
        // The message in hand ends only once the container has been told to take no more.
        container(application).stop(() -> { });
        GO.release();
        application.close();
        application = start();
      } else {
        GO.release();
      }
    }
    application.close();
  }

  private static ConfigurableApplicationContext start() {
    ConfigurableApplicationContext application = SpringApplication.run(Listener.class);
    DefaultMessageListenerContainer container = container(application);
    boolean keepsConsumer =
        container.getCacheLevel() == DefaultMessageListenerContainer.CACHE_CONSUMER;
    System.out.println(
        "transacted " + container.isSessionTransacted() + ", keeps its consumer " + keepsConsumer);
    return application;
  }

  private static DefaultMessageListenerContainer container(ConfigurableApplicationContext of) {
    return (DefaultMessageListenerContainer)
        of.getBean(JmsListenerEndpointRegistry.class).getListenerContainer("work");
  }
}
