kafka:
  bootstrap.servers: kafka:9092

# No handler: the application also reads shipments.warehouse.due,
# and produces its failures to shipments.warehouse.failed.
routes:
  - topic: shipments
    group: warehouse
    owner: team-logistics
