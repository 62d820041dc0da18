kafka:
  bootstrap.servers: kafka:19092

routes:
  - topic: orders
    group: billing
    owner: team-payments
    handler:
      url: http://shop:8080/orders
    tiers: [2s, 10s, 30s]   # short, so that the dashboard fills within a minute
