"""Decodes, truncates and splits text."""
