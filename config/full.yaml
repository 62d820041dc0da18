# Every key. Those of the first route show their defaults, unless marked as an example.
# In any value, ${NAME} reads an environment variable and ${file:PATH} a mounted secret.

kafka:                              # librdkafka properties, spelled as librdkafka spells them
  bootstrap.servers: localhost:9092
  # security.protocol: SASL_SSL
  # sasl.mechanism: SCRAM-SHA-512
  # sasl.username: ${KAFKA_USER}
  # sasl.password: ${file:/run/secrets/kafka-password}

metrics:
  listen: 127.0.0.1:9464            # /metrics, /healthz and /readyz; ":9464" for every interface

drain_timeout: 20s                  # how long a stop or a rebalance waits for calls in flight

defaults:                           # any route key, for all routes: maps merge, lists replace
  owner: team-payments              # example; a label that alerts can be routed by

routes:
  # Siding consumes the topic and POSTs each record to the application.
  - topic: orders
    group: billing                  # used as it is, so the offsets of an existing group carry over
    start: earliest                 # for a partition with no committed offset: earliest or latest
    handler:
      url: http://127.0.0.1:8080/orders
      headers:                      # example; sent with every request
        X-Caller: siding
      statuses:                     # example; what a status means for this application
        409: done
        404: rejected
      timeout: 30s
      concurrency: 64               # most calls in flight
      rate: null                    # most records a second, per instance; null for no limit
      batch: 1                      # above 1, a request carries up to this many records as JSON
      release_after: 30s            # unreachable this long: hand the partitions to other instances
    ordering: key                   # key, partition or none
    overtaking: false               # true: later records of a key pass one that waits for its retry
    tiers: [5s, 1m, 15m]            # the waits between attempts; [] for no retries
    jitter: 0.2                     # each wait grows by a random 0 to 20%
    deadline: 30m                   # from the first failure; unset: 30m, or all the waits if that is more
    retry_budget: 0.2               # the largest share of calls that retries take while new records wait
    outage:                         # false: never hold, however much fails
      after: 20                     # failures in a row that make the route hold
      patience: 5m                  # after this, failed probes are parked in a tier and probing speeds up
      count_rejections: false       # whether permanent failures can start a hold
    max_record_bytes: 10MiB         # a larger record goes to the DLQ without a call
    schema: null                    # or {avro: order.avsc}, or {registry: "http://localhost:8081"}
    topics:
      create: true                  # create the topics below when they are missing; never the source
      partitions: source            # or a number
      retention: 14d
      dlq_retention: forever
      names:
        retry: "{topic}.{group}.retry.{delay}"
        due: "{topic}.{group}.due"
        waiting: "{topic}.{group}.waiting"
        dlq: "{topic}.{group}.dlq"
        failed: "{topic}.{group}.failed"
        state: "{topic}.{group}.state"

  # Siding consumes the topic and calls a Python function in worker processes.
  - topic: refunds
    group: refund-desk
    handler:
      python: billing.app:handle
      workers: 2
    tiers:
      - {delay: 5s, attempts: 3}
      - 10m

  # No handler: the application keeps its consumer, also reads shipments.warehouse.due,
  # and produces what it cannot handle to shipments.warehouse.failed.
  - topic: shipments
    group: warehouse
    owner: team-logistics
