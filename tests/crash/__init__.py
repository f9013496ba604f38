"""The crash test: `python -m tests.crash`. docs/guarantees.md describes its faults and checks."""
