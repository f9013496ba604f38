"""The browser UI of the fake Slack."""
