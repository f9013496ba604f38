"""Parses, chunks, indexes and searches documents."""

from bot.knowledge.documents import Document, Passage

__all__ = ["Document", "Passage"]
