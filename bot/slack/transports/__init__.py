"""Converts outbox items to Slack API calls, with one transport for each destination."""
