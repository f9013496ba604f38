"""Scores a desk against test cases."""
