"""Fake knowledge services that enforce the documented behavior of the real ones."""
