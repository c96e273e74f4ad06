<!-- Every journal property of KahaDB. -->
<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="depot" dataDirectory="${activemq.data}">
    <persistenceAdapter>
      <kahaDB directory="${activemq.data}/kahadb" journalMaxFileLength="48mb" preallocationStrategy="zeros"
              preallocationScope="entire_journal" checkpointInterval="2000" cleanupInterval="30000"
              compactAcksAfterNoGC="10" compactAcksIgnoresStoreGrowth="false" enableAckCompaction="true"
              concurrentStoreAndDispatchQueues="true" concurrentStoreAndDispatchTopics="false"
              enableJournalDiskSyncs="true" journalMaxWriteBatchSize="4000" maxAsyncJobs="10000"
              indexCacheSize="10000" archiveDataLogs="true" checkForCorruptJournalFiles="true"/>
    </persistenceAdapter>
    <systemUsage>
      <systemUsage>
        <memoryUsage><memoryUsage limit="64 mb"/></memoryUsage>
        <storeUsage><storeUsage limit="1 gb"/></storeUsage>
      </systemUsage>
    </systemUsage>
    <destinations>
      <queue physicalName="stock.in,stock.out"/>
      <queue physicalName="audit"/>
      <topic physicalName="prices"/>
    </destinations>
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue="&gt;" memoryLimit="1mb" producerFlowControl="true"/>
          <policyEntry queue="stock.&gt;" prioritizedMessages="true" allConsumersExclusiveByDefault="true">
            <deadLetterStrategy><individualDeadLetterStrategy queuePrefix="DEAD."/></deadLetterStrategy>
          </policyEntry>
          <policyEntry topic="&gt;" memoryLimit="5mb"/>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
    <plugins>
      <redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap><redeliveryPolicyEntries>
        <redeliveryPolicy queue="stock.in" initialRedeliveryDelay="500" useExponentialBackOff="true"
                          backOffMultiplier="1.5" maximumRedeliveryDelay="9000" maximumRedeliveries="4"/>
      </redeliveryPolicyEntries></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>
      <authorizationPlugin><map><authorizationMap><authorizationEntries>
        <authorizationEntry queue="stock.*" read="pickers" write="buyers" admin="admins"/>
      </authorizationEntries></authorizationMap></map></authorizationPlugin>
    </plugins>
    <transportConnectors>
      <transportConnector name="openwire" uri="tcp://0.0.0.0:61616?maximumConnections=1000"/>
      <transportConnector name="amqp" uri="amqp://127.0.0.1:5672?maximumConnections=200&amp;wireFormat.maxFrameSize=1048576"/>
    </transportConnectors>
  </broker>
</beans>
