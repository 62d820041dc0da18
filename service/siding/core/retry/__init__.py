"""A failed record's way through the tiers, back to `due` or on to the DLQ."""
