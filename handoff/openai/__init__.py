"""A model for OpenAI and OpenAI-compatible servers."""

from handoff.openai.model import OpenAIModel

__all__ = ["OpenAIModel"]
