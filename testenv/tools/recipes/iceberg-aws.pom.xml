<?xml version="1.0" encoding="UTF-8"?>
<!-- The AWS clients that Flink and Spark need for S3 and Glue. Only the database benchmark uses them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>frazil</groupId>
  <artifactId>iceberg-aws</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.iceberg</groupId><artifactId>iceberg-aws-bundle</artifactId><version>1.12.0</version></dependency>
  </dependencies>
</project>
