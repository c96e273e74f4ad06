<address-settings xmlns="urn:activemq:core">
  <address-setting match="orders.*">
    <max-size-bytes>2M</max-size-bytes>
    <address-full-policy>FAIL</address-full-policy>
    <max-size-messages>500</max-size-messages>
  </address-setting>
  <address-setting match="#">
    <dead-letter-address>DLQ</dead-letter-address>
    <max-size-bytes>10M</max-size-bytes>
    <address-full-policy>PAGE</address-full-policy>
    <redelivery-delay>0</redelivery-delay>
  </address-setting>
  <address-setting match="orders.vip">
    <max-size-bytes>-1</max-size-bytes>
  </address-setting>
  <address-setting match="orders.#">
    <max-size-bytes>5M</max-size-bytes>
    <max-delivery-attempts>3</max-delivery-attempts>
    <redelivery-delay>5000</redelivery-delay>
  </address-setting>
  <address-setting match="made.later">
    <address-full-policy>DROP</address-full-policy>
  </address-setting>
</address-settings>
