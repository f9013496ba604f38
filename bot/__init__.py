"""The Slack help desk built on `handoff`."""
