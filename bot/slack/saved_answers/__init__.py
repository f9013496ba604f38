"""Save as knowledge: staff turn a resolved thread into an answer that agents search."""
