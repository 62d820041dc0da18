"""The Kafka client, behind interfaces that are safe to call from the event loop."""
