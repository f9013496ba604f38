"""Implementations of `bot.knowledge.sources.DocumentSource`."""
