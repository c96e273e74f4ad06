import org.junit.runner.RunWith;
import org.junit.runners.Suite;

/** Every case, for one JVM. */
@RunWith(Suite.class)
@Suite.SuiteClasses({
  MessagesTest.class,
  AcknowledgementTest.class,
  TransactionsTest.class,
  DelaysTest.class,
  RequestReplyTest.class,
  BrowsingTest.class,
  SelectorsTest.class,
  GroupsTest.class,
  RefusalsTest.class,
  ListenerPoolTest.class,
})
public class AllTests {}
