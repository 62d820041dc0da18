"""Makes librdkafka's clients: their properties, their login and their log."""
