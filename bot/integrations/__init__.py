"""Connects to external systems other than Slack."""
