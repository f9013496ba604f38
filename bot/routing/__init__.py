"""Trains and runs the routing classifier."""
