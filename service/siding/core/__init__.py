"""Every decision Siding makes. No I/O and no clock: the time is always an argument."""
