"""Conversation tests: scripted messages run through the real engine, with no Slack or Redis."""
