"""Leases runs, executes turns, commits events and dispatches the outbox."""
