"""Runs the core against Kafka and the handlers."""
