# Siding at work on one machine: `docker compose up --build`, then open http://127.0.0.1:3000.
# Nothing here asks for a password, so every port is published on loopback only.
name: siding

x-siding-image: &siding-image
  build: {context: ., dockerfile: deploy/Dockerfile}
  read_only: true
  init: true
  cap_drop: [ALL]

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://kafka:19092,HOST://0.0.0.0:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 4
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

  # Creates the topic, writes orders to it, and handles them, some badly.
  shop:
    <<: *siding-image
    entrypoint: [python, /app/shop.py, "kafka:19092", "shop:8080"]
    volumes: ["./deploy/compose/shop.py:/app/shop.py:ro"]
    depends_on: [kafka]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://shop:8080/')"]
      interval: 2s
      start_period: 2m

  siding:
    <<: *siding-image
    volumes: ["./deploy/compose/siding.yaml:/etc/siding/siding.yaml:ro"]
    ports: ["127.0.0.1:9464:9464"]
    # Siding exits when its source topic is missing.
    depends_on:
      shop: {condition: service_healthy}
    restart: on-failure
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/siding.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/siding.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/siding.json:ro
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/siding.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
