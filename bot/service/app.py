"""Starts and stops the service. `serve`, the demo and the tests all call `run_service`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from aiohttp import web
from slack_bolt.async_app import AsyncApp

from bot.analytics.counters import record_draft_usage
from bot.dashboard.app import Dashboard
from bot.desk.build import build_desk
from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.desk import Desk
from bot.desk.file import DeskFile
from bot.desk.model_factory import open_model_factory
from bot.errors import SetupError
from bot.integrations.knowledge.jobs import run_knowledge_jobs
from bot.integrations.mcp.tools import open_mcp_tools
from bot.integrations.tickets.factory import open_trackers
from bot.integrations.tickets.poller import TicketPoller
from bot.logs import log
from bot.routing.trainer import RouterTrainer
from bot.service.engine import SlackConnection, open_worker
from bot.service.http import serve_http, serve_site
from bot.service.listener import HttpListener
from bot.service.metrics import MetricsEndpoint
from bot.service.state import Service
from bot.settings import Settings
from bot.slack.backfill import detect_outage, monitor_event_gaps, send_heartbeats
from bot.slack.budget import SlackBudget
from bot.slack.client import SlackClient, SlackError, create_http_session
from bot.slack.directory import SlackDirectory
from bot.slack.files import ImageInliningModel
from bot.slack.grouped_pings import GroupedPingJob
from bot.slack.listeners import SlackListeners
from bot.slack.posting import ChannelPoster
from bot.slack.saved_answers.listeners import SavedAnswerListeners
from bot.slack.socket_mode import SocketModeConnection
from bot.slack.thread_history import ThreadHistory
from bot.slack.workspace import fetch_workspace
from bot.store import Store
from bot.store.staff import StaffStore
from bot.tasks import restart_on_failure, run_in_background
from handoff import Model

DRAIN_TIMEOUT_SECONDS = 20  # Most platforms send SIGKILL 30 s after SIGTERM.


@asynccontextmanager
async def run_service(
    desk_file: DeskFile,
    settings: Settings,
    store: Store,
    model: Model | None = None,
    poll_interval_seconds: float = 1,
    drain_timeout_seconds: float = DRAIN_TIMEOUT_SECONDS,
    http_listener: HttpListener | None = None,
) -> AsyncIterator[Service]:
    """Serve a desk until the block ends, then drain. If `model` is given, it replaces all of the desk's models."""
    desk_file.validate_webhook_secrets()
    await store.recovery.check_eviction_policy()

    async with AsyncExitStack() as stack:
        slack = await _connect_to_slack(stack, desk_file, settings, store)
        trackers = await stack.enter_async_context(open_trackers(desk_file, store.clock))
        desk = await _load_desk(stack, desk_file, store, slack.client, model)
        await stack.enter_async_context(run_knowledge_jobs(desk, store, poll_interval_seconds))
        trainer = RouterTrainer(desk, store)
        await trainer.install_router()
        worker = await stack.enter_async_context(
            open_worker(desk, store, slack, trackers, trainer.router, poll_interval_seconds)
        )
        record_usage = partial(record_draft_usage, store, desk)
        listeners = SlackListeners(desk, store, worker, slack.client, slack.workspace, slack.directory, record_usage)
        dashboard = Dashboard(listeners, slack.poster, poll_interval_seconds)
        app = _build_slack_app(stack, listeners, dashboard, settings)

        await _load_shared_state(desk, store, slack)
        await stack.enter_async_context(send_heartbeats(store))
        jobs = [
            *worker.create_jobs(),
            *dashboard.create_jobs(),
            restart_on_failure("router_training", trainer.refresh_periodically),
            GroupedPingJob(desk, store, slack.workspace, slack.poster).run_periodically(2 * poll_interval_seconds),
            *(TicketPoller(tracker, store, worker.enqueue_inbox_item).run_periodically() for tracker in trackers),
        ]
        await stack.enter_async_context(run_in_background(*jobs))
        # The stack unwinds in reverse: listening stops first, then runs drain, and only then do the jobs stop.
        stack.push_async_callback(worker.drain_runs, drain_timeout_seconds)

        service = Service(desk, worker, listeners)
        await _start_listening(stack, service, app, slack, settings, http_listener)
        log.info("serving", mode="socket" if service.socket else "http", port=service.port)
        yield service


async def _connect_to_slack(
    stack: AsyncExitStack, desk_file: DeskFile, settings: Settings, store: Store
) -> SlackConnection:
    config, session = desk_file.config, await stack.enter_async_context(create_http_session())
    budget = SlackBudget(store, settings.slack_posts_per_second)
    client = SlackClient(settings.slack_bot_token, settings.slack_api_url, session, budget)
    workspace = await fetch_workspace(client, config.channels, config.queues)
    await store.bind_workspace(workspace.enterprise_id or workspace.team_id)
    directory = SlackDirectory(client, workspace, store)
    history = ThreadHistory(client, workspace, directory, config.workflows)
    return SlackConnection(client, workspace, directory, ChannelPoster(client), history)


async def _load_desk(
    stack: AsyncExitStack, desk_file: DeskFile, store: Store, slack_client: SlackClient, model: Model | None
) -> Desk:
    create_model = (lambda _: model) if model else await stack.enter_async_context(open_model_factory(desk_file.config))
    mcp_tools = await stack.enter_async_context(open_mcp_tools(desk_file))
    desk = await asyncio.to_thread(
        build_desk,
        desk_file,
        lambda model_config: ImageInliningModel(create_model(model_config), slack_client),
        mcp_tools,
        index_knowledge=False,
        clock=store.clock,
    )
    for warning in desk.warnings:
        log.warning("knowledge_unreadable", file=warning)
    return desk


def _build_slack_app(
    stack: AsyncExitStack, listeners: SlackListeners, dashboard: Dashboard, settings: Settings
) -> AsyncApp:
    app, saved_answer_listeners = listeners.build_app(settings.slack_signing_secret), SavedAnswerListeners(listeners)
    saved_answer_listeners.register_listeners(app)
    dashboard.register_listeners(app)
    stack.push_async_callback(listeners.cancel_background_tasks)
    stack.push_async_callback(saved_answer_listeners.cancel_drafts)
    return app


async def _load_shared_state(desk: Desk, store: Store, slack: SlackConnection) -> None:
    """Read what must be known before the first run is processed: pauses, staff, and any gap in events."""
    _, paused_agents = await store.poll_due_shards_and_pauses()
    desk.paused_agents.update(paused_agents)
    await slack.directory.fetch_member_ids(slack.workspace.support_channel_id)
    await StaffStore(store).index_format_1_runs(DEFAULT_QUEUE_NAME, list(desk.queues))
    try:
        await detect_outage(store, slack.history)
    except SlackError as error:
        raise SetupError(f"Slack did not return the channels' history ({error.code}). Run `doctor`.") from None


async def _start_listening(
    stack: AsyncExitStack,
    service: Service,
    app: AsyncApp,
    slack: SlackConnection,
    settings: Settings,
    http_listener: HttpListener | None,
) -> None:
    if settings.slack_app_token:
        service.socket = SocketModeConnection(app, slack.client, settings.slack_app_token)
        stack.push_async_callback(service.socket.close)
        await service.socket.open()
        await stack.enter_async_context(run_in_background(service.socket.monitor_connection()))
    metrics = MetricsEndpoint(service.worker, settings.metrics_token)
    if settings.serves_http:
        await stack.enter_async_context(serve_http(service, app, settings, metrics, http_listener))
    if settings.metrics_port is not None:
        site = web.Application()
        site.router.add_get("/metrics", metrics.render_response)
        metrics_server = serve_site(site, "127.0.0.1", settings.metrics_port, "METRICS_PORT")
        service.metrics_port = await stack.enter_async_context(metrics_server)
    monitor_gaps = partial(
        monitor_event_gaps,
        service.listeners,
        slack.history,
        lambda: service.is_listening,
        lambda: service.socket.reconnect_count if service.socket else 0,
    )
    await stack.enter_async_context(run_in_background(restart_on_failure("backfill", monitor_gaps)))
