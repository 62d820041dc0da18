kafka:
  bootstrap.servers: kafka:9092
  # With the Secret `kafka-credentials`:
  # security.protocol: SASL_SSL
  # sasl.mechanism: SCRAM-SHA-512
  # sasl.username: ${file:/etc/kafka/username}
  # sasl.password: ${file:/etc/kafka/password}

routes:
  - topic: orders
    group: billing
    owner: team-payments
    handler:
      url: http://127.0.0.1:8080/orders
