"""Bolt listeners. Each one parses, authorizes and stores its input before Slack gets the acknowledgement."""

from bot.slack.listeners.app import SlackListeners

__all__ = ["SlackListeners"]
