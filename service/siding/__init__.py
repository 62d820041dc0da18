"""A Kafka retry-topic sidecar."""
