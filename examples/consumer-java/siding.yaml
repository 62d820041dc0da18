kafka:
  bootstrap.servers: localhost:9092
routes:
  - topic: orders
    group: billing
    # No handler: the application keeps its own consumer.
