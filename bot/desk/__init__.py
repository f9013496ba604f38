"""Loads desk.yml, and builds its agents, queues and phrases."""

from bot.desk.users import Requester

__all__ = ["Requester"]
