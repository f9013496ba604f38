"""Keeps the knowledge of every worker current, through Redis."""
