"""The state, Web API and event delivery of the fake Slack."""
