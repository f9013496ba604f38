"""Pure decision logic: from a run's state and an input to new events. No I/O; the time and ids are arguments."""
