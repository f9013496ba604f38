"""Erases and redacts personal data."""
