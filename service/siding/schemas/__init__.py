"""Checks values against Avro schemas. Imported only for a route that has one."""
