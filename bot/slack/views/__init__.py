"""Renders runs and outbox items as Block Kit."""
