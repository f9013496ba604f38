"""The projections that each commit updates for analytics."""

from datetime import UTC, tzinfo

from bot.analytics.counters import CountersProjection
from bot.analytics.failures import ToolFailureProjection
from bot.analytics.knowledge_gaps import KnowledgeGapProjection
from bot.analytics.routing_feed import FeedProjection
from bot.engine.projections import Projection


def create_analytics_projections(time_zone: tzinfo) -> list[Projection]:
    return [CountersProjection(time_zone), FeedProjection(), KnowledgeGapProjection(), ToolFailureProjection()]


ANALYTICS_PROJECTIONS = create_analytics_projections(UTC)  # For erasure, which does not depend on the time zone.
