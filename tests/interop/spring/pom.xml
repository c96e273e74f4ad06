<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the libraries of the Spring Boot listener. Maven only fetches them: javac compiles. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>highbar</groupId>
  <artifactId>spring-tests</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-jms</artifactId>
      <version>4.0.3</version>
    </dependency>
    <dependency>
      <groupId>org.apache.qpid</groupId>
      <artifactId>qpid-jms-client</artifactId>
      <version>2.9.0</version>
    </dependency>
  </dependencies>
</project>
