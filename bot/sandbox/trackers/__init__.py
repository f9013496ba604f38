"""Fake ticket trackers on loopback. Each enforces the documented rules and limits of the real service."""

from bot.sandbox.trackers.base import FakeTracker, TrackerFault
from bot.sandbox.trackers.github import FakeGitHub
from bot.sandbox.trackers.jira import FakeJira
from bot.sandbox.trackers.zendesk import FakeZendesk

__all__ = ["FakeGitHub", "FakeJira", "FakeTracker", "FakeZendesk", "TrackerFault"]
