"""Which records go to the handler, and what each answer leads to."""
