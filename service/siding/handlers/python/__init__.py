"""Calls a Python function in worker processes."""
