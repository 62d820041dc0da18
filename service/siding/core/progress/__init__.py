"""Which partitions this process owns, how far each has come, and what to commit."""
