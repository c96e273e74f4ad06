<?xml version="1.0"?>
<!-- Every journal property of Artemis, and addresses that are awkward for MQ. -->
<configuration xmlns="urn:activemq" xmlns:xi="http://www.w3.org/2001/XInclude">
  <core xmlns="urn:activemq:core">
    <name>shop-one</name>
    <persistence-enabled>true</persistence-enabled>
    <journal-type>ASYNCIO</journal-type>
    <paging-directory>./data/paging</paging-directory>
    <bindings-directory>data/bindings</bindings-directory>
    <journal-directory>${journal:data/journal}</journal-directory>
    <large-messages-directory>data/large</large-messages-directory>
    <create-bindings-dir>true</create-bindings-dir>
    <create-journal-dir>true</create-journal-dir>
    <journal-datasync>true</journal-datasync>
    <journal-sync-transactional>true</journal-sync-transactional>
    <journal-sync-non-transactional>false</journal-sync-non-transactional>
    <journal-file-size>12Mb</journal-file-size>
    <journal-min-files>3</journal-min-files>
    <journal-pool-files>-1</journal-pool-files>
    <journal-compact-min-files>10</journal-compact-min-files>
    <journal-compact-percentage>30</journal-compact-percentage>
    <journal-buffer-timeout>744000</journal-buffer-timeout>
    <journal-buffer-size>490KiB</journal-buffer-size>
    <journal-max-io>500</journal-max-io>
    <disk-scan-period>2500</disk-scan-period>
    <max-disk-usage>${ceiling:90}</max-disk-usage>
    <global-max-size>104857600</global-max-size>
    <cluster-password>hunter2</cluster-password>
    <flux-capacitor charge="1.21"/>
    <acceptors>
      <acceptor name="all">tcp://0.0.0.0:61616?keyStorePassword=hunter2</acceptor>
      <acceptor name="amqp">tcp://0.0.0.0:5672?protocols=AMQP;connectionsAllowed=300;useEpoll=true</acceptor>
    </acceptors>
    <security-settings>
      <security-setting match="#">
        <permission type="send" roles="staff, tills"/>
        <permission type="consume" roles="staff"/>
        <permission type="manage" roles="staff"/>
      </security-setting>
      <security-setting match="orders.vip">
        <permission type="send" roles="staff, o'neil"/>
      </security-setting>
    </security-settings>
    <xi:include href="address-settings.xml"/>
    <addresses>
      <address name="DLQ"><anycast><queue name="DLQ"/></anycast></address>
      <address name="orders.eu"><anycast><queue name="orders.eu" max-consumers="1"/></anycast></address>
      <address name="orders.vip"><anycast/></address>
      <address name="orders.eu.late"><anycast><queue name="late" last-value="true"/></anycast></address>
      <address name="café') DELETE"><anycast><queue name="café') DELETE"/></anycast></address>
      <address name="in-box"><anycast><queue name="in-box"/></anycast></address>
      <address name="in_box"><anycast><queue name="in_box"/></anycast></address>
      <address name="news">
        <multicast>
          <queue name="news.all"/>
          <queue name="news.red"><filter string="colour = 'red'"/></queue>
        </multicast>
      </address>
    </addresses>
  </core>
</configuration>
