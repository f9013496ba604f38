"""Converts inbox items, turn results and delivery results to events."""
