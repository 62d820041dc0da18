"""`siding demo`: the real service between made-up orders and a made-up application."""
