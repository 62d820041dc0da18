"""The operator commands in a browser."""
