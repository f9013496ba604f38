"""Derives counters, feed rows and traces from events."""
