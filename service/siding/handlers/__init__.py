"""The ways to reach an application."""
