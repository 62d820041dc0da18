"""The `siding` command."""
