"""A Kafka retry-topic sidecar."""

from siding.api import Record, Reject, Retry

__all__ = ["Record", "Reject", "Retry"]
