kafka:
  bootstrap.servers: localhost:9092
routes:
  - topic: orders
    group: billing
    handler:
      python: billing:handle
