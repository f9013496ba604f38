"""Supplies the engine's dependencies: Slack's transports and readers, trackers, webhooks and projections."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from bot.analytics.periods import get_time_zone
from bot.analytics.projections import create_analytics_projections
from bot.desk.desk import Desk
from bot.engine.dependencies import EngineDependencies
from bot.engine.rate_limiter import RateLimiter
from bot.engine.transport import Transport
from bot.engine.worker import Worker
from bot.integrations.tickets.connection import TrackerConnection
from bot.integrations.webhooks import WebhookTransport, create_webhook_session
from bot.routing.projection import RoutingProjection
from bot.routing.router import Router
from bot.routing.speculation import RouterSpeculationPolicy
from bot.service.telemetry import instrument_engine
from bot.service.tickets import create_ticket_transport
from bot.slack.client import SlackClient
from bot.slack.directory import SlackDirectory
from bot.slack.enricher import SlackMessageEnricher
from bot.slack.posting import ChannelPoster
from bot.slack.thread_history import ThreadHistory
from bot.slack.transports.approvals import ApprovalTransport
from bot.slack.transports.base import DuplicateCheckTransport
from bot.slack.transports.cards import CardTransport
from bot.slack.transports.queues import MemberSelectionTransport, RunForkTransport, StaffFileTransport
from bot.slack.transports.thread import ThreadTransport
from bot.slack.workspace import Workspace
from bot.store import Store


class SlackConnection(NamedTuple):
    client: SlackClient
    workspace: Workspace
    directory: SlackDirectory
    poster: ChannelPoster
    history: ThreadHistory


@asynccontextmanager
async def open_worker(
    desk: Desk,
    store: Store,
    slack: SlackConnection,
    trackers: Sequence[TrackerConnection],
    router: Router,
    poll_interval_seconds: float,
) -> AsyncIterator[Worker]:
    """Yield a worker whose jobs have not been started."""
    config, client, workspace, directory = desk.config, slack.client, slack.workspace, slack.directory
    transport_arguments = (desk, client, slack.poster, workspace, directory, store)
    card_transport = CardTransport(*transport_arguments)
    async with create_webhook_session() as webhook_session:
        transports: list[Transport] = [
            card_transport,
            ThreadTransport(*transport_arguments),
            DuplicateCheckTransport(*transport_arguments),
            ApprovalTransport(*transport_arguments),
            MemberSelectionTransport(*transport_arguments),
            StaffFileTransport(*transport_arguments),
            RunForkTransport(*transport_arguments, lambda *arguments: worker.enqueue_inbox_item(*arguments)),
            create_ticket_transport(desk, store, trackers, client, workspace),
            WebhookTransport(
                config.webhooks, webhook_session, store.clock, workspace.build_permalink, directory.is_private_channel
            ),
        ]
        dependencies = EngineDependencies(
            desk=desk,
            store=store,
            enricher=SlackMessageEnricher(client, workspace, directory),
            transports=transports,
            rate_limiter=RateLimiter(config.turns_per_minute),
            send_alert=card_transport.send_alert,
            projections=[RoutingProjection(router), *create_analytics_projections(get_time_zone(config))],
            thread_reader=slack.history,
            speculation_policy=RouterSpeculationPolicy(router, store.clock),
        )
        async with instrument_engine(dependencies) as instrumented_dependencies:
            worker: Worker = Worker(instrumented_dependencies, poll_interval_seconds)
            yield worker
