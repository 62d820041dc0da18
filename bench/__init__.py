"""Measures Siding beside its peers. Start with `make bench ARGS=--help`."""
