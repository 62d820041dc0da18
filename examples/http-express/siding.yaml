kafka:
  bootstrap.servers: localhost:9092
routes:
  - topic: orders
    group: billing
    handler:
      url: http://127.0.0.1:8080/orders
