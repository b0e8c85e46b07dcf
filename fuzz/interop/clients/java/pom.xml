<?xml version="1.0"?>
<!-- Pins the linter. Kafka's own jars come from fuzz/kafka/apache-kafka. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>quipu</groupId>
  <artifactId>interop-lint</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>com.puppycrawl.tools</groupId>
      <artifactId>checkstyle</artifactId>
      <version>10.26.1</version>
    </dependency>
  </dependencies>
</project>
