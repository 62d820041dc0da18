"""Delivers records and moves the failed ones aside."""
