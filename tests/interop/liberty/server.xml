<server description="A message-driven bean that serves REQUESTS at HIGHBAR_URL">
  <featureManager>
    <feature>jca-1.7</feature>
    <feature>jms-2.0</feature>
    <feature>jndi-1.0</feature>
    <feature>mdb-3.2</feature>
  </featureManager>

  <variable name="qpid"
    value="java.naming.factory.initial=org.apache.qpid.jms.jndi.JmsInitialContextFactory;connectionfactory.highbar=${env.HIGHBAR_URL};queue.requests=REQUESTS"/>

  <resourceAdapter id="amqp" location="${env.AMQP_ADAPTER}"/>

  <jmsActivationSpec id="responder/Responder">
    <properties.amqp jndiParameters="${qpid}" connectionFactory="highbar" destination="requests"
      clientId="listener" maxSession="8"/>
  </jmsActivationSpec>

  <!-- Without a ClientID, Liberty gives the adapter an empty one, which Qpid JMS refuses. -->
  <connectionFactory jndiName="jms/replies">
    <connectionManager maxPoolSize="8"/>
    <properties.amqp JndiParameters="${qpid}" ConnectionFactory="highbar" ClientID="replies"/>
  </connectionFactory>

  <ejbApplication location="${env.RESPONDER}"/>
</server>
