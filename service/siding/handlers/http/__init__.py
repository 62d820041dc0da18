"""Handlers that are HTTP servers."""
