"""The Slack integration: the API client, listeners, views and transports."""
