<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars with which Failing.java writes dead letters. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>siding</groupId>
  <artifactId>test-spring</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.springframework.kafka</groupId>
      <artifactId>spring-kafka</artifactId>
      <version>4.2.0</version>
    </dependency>
  </dependencies>
</project>
