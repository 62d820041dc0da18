"""Keeps each key in order across retries, with the `waiting` topic. See docs/ordering.md."""
