"""Why? and Wrong team. Each control refers to an entry of a run's log, and its handler reads the rest from the log."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from slack_bolt.async_app import AsyncAck

from bot.analytics.private_queues import list_private_queues
from bot.analytics.trace import build_trace, list_staff_ids
from bot.dashboard.routing_decision import RoutingDecision, find_routing_decision
from bot.dashboard.views.trace import render_restricted_modal, render_trace_modal
from bot.desk.users import User
from bot.engine.repository import fetch_run
from bot.routing.router import Router
from bot.runs.inbox import Action, ControlPayload, Interaction
from bot.runs.state import Run
from bot.runs.visibility import is_unrouted_dm
from bot.slack.client import Json
from bot.slack.listeners.context import ListenerContext
from bot.store.feed import FeedStore


class ControlTarget(NamedTuple):
    run: Run
    log_entries: list[bytes]
    entry_number: int
    decision: RoutingDecision


@dataclass
class DashboardListeners:
    context: ListenerContext

    async def handle_why_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        user_id, reference = body["user"]["id"], action.get("value") or action["selected_option"]["value"]
        if target := await self._load_target(user_id, reference):
            view = await self._render_trace(user_id, reference, target)
            await self.context.slack_client.call_once("views.open", trigger_id=body["trigger_id"], view=view)

    async def handle_wrong_team_selection(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        user_id, team = body["user"]["id"], action["selected_option"]["value"]
        if not (target := await self._load_target(user_id, action["block_id"])):
            return
        run, decision = target.run, target.decision
        if not await self._is_member_of_private_queues(user_id, run):
            await self._notify_user(user_id, "wrong_team_queue_only")
        elif run.queue.is_text_withheld:  # A transfer would release the text, which only the requester may do.
            await self._notify_user(user_id, "wrong_team_withheld")
        elif team == decision.team and not decision.is_reassigned:
            await self._notify_user(user_id, "wrong_team_unchanged")
        else:
            interaction = Interaction(
                action=Action.CORRECT,
                user=User(id=user_id, name=user_id),
                payload=ControlPayload(run_id=run.id),
                channel_id=self.context.workspace.dashboard_channel_id,
                selected_value=team,
                text=decision.request_text,
                former_team=decision.team if decision.is_superseded else "",
            )
            await self.context.enqueue_interaction(interaction, action["action_ts"])

    async def _load_target(self, user_id: str, reference: str) -> ControlTarget | None:
        """If the user may not use the dashboard or the run is erased, tell the user and return None."""
        context = self.context
        if not await context.directory.is_member(context.workspace.dashboard_channel_id, user_id):
            await self._notify_user(user_id, "dashboard_only")
            return None
        run_reference, entry_number = reference.split()
        is_alias = run_reference.isdecimal()
        run_id = await FeedStore(context.store).resolve_alias(int(run_reference)) if is_alias else run_reference
        # The run is read after its log, so that access is decided by a state at least as new as every entry.
        log_entries = await context.store.read_log(run_id) if run_id else []
        if not (run_id and log_entries and (run := await fetch_run(context.store, run_id))):
            await self._notify_user(user_id, "thread_gone")
            return None
        decision = await asyncio.to_thread(find_routing_decision, run_id, log_entries, int(entry_number))
        return ControlTarget(run, log_entries, int(entry_number), decision)

    async def _render_trace(self, user_id: str, reference: str, target: ControlTarget) -> Json:
        desk, (run, log_entries, entry_number, decision) = self.context.desk, target
        staff_ids = await asyncio.to_thread(list_staff_ids, log_entries)
        users = await asyncio.gather(*map(self.context.directory.fetch_user, staff_ids))
        trace = await asyncio.to_thread(build_trace, run.id, log_entries, desk, {user.id: user.name for user in users})
        if run.queue.is_text_withheld or not await self._is_member_of_private_queues(user_id, run):
            # A row with a run id links to the thread, so the route would reveal who wrote to the private team.
            return render_restricted_modal(trace, desk, include_route=not reference.startswith(run.id))
        if include_text := await self._can_read_text(user_id, run):
            trace.notes.extend(await self._explain_router_pick(decision))
        corrections = run.reporting.find_corrections(decision.request_text)
        routed_team = corrections[0].wrong_team if corrections else decision.team
        return render_trace_modal(trace, entry_number, routed_team, include_text, desk)

    async def _is_member_of_private_queues(self, user_id: str, run: Run) -> bool:
        """A queue that was removed from the desk has no members."""
        queue_names = list_private_queues(run, self.context.desk)
        return not queue_names or queue_names <= set(await self.context.fetch_user_queues(user_id))

    async def _can_read_text(self, user_id: str, run: Run) -> bool:
        context = self.context
        if not (run.thread.is_private or await context.directory.is_private_channel(run.channel_id)):
            return True
        return not is_unrouted_dm(run, context.desk) and await context.is_queue_member(run.queue.name, user_id)

    async def _explain_router_pick(self, decision: RoutingDecision) -> list[str]:
        desk, router = self.context.desk, self.context.desk.team.router
        if not (isinstance(router, Router) and decision.router_pick and decision.request_text):
            return []
        if not (explanation := await router.explain_prediction(decision.request_text, decision.router_pick)):
            return []
        team, percent = desk.get_display_name(decision.router_pick), f"{explanation.confidence:.0%}"
        examples = (desk.format_phrase("trace_router_example", text=text) for text in explanation.nearest_examples)
        return [desk.format_phrase("trace_router_confidence", team=team, percent=percent), *examples]

    async def _notify_user(self, user_id: str, phrase_key: str) -> None:
        await self.context.post_ephemeral_phrase(self.context.workspace.dashboard_channel_id, user_id, phrase_key)
