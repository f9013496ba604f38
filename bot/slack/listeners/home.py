"""Loads and publishes App Home."""

import asyncio
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from slack_bolt.async_app import AsyncAck

from bot.engine.repository import fetch_run
from bot.slack.client import Json
from bot.slack.listeners.context import ListenerContext
from bot.slack.views.home import ROWS_PER_PAGE, HomeListName, HomePage, render_home
from bot.store.staff import StaffStore

PUBLISH_TIMEOUT_SECONDS = 2
INBOX_POLL_INTERVAL_SECONDS = 0.05
INBOX_TIMEOUT_SECONDS = 10


@dataclass
class HomeListeners:
    context: ListenerContext

    async def handle_home_opened(self, event: Json) -> None:
        if event.get("tab") == "home":
            await StaffStore(self.context.store).write_home_page_indexes(event["user"], {})
            await self._publish_home(event["user"], {})

    async def handle_page_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        staff_store, user_id = StaffStore(self.context.store), body["user"]["id"]
        page_indexes = (await staff_store.read_home_page_indexes(user_id) or {}) | json.loads(action["value"])
        await staff_store.write_home_page_indexes(user_id, page_indexes)
        await self._publish_home(user_id, page_indexes)

    def schedule_refresh(self, user_id: str, run_ids: Collection[str] = (), is_displayed: bool = False) -> None:
        """Publish the user's Home again, if they opened it recently, once `run_ids` have handled their inboxes."""
        self.context.start_background_task(self._refresh_home(user_id, run_ids, is_displayed))

    async def _refresh_home(self, user_id: str, run_ids: Collection[str], is_displayed: bool) -> None:
        staff_store = StaffStore(self.context.store)
        page_indexes = await staff_store.read_home_page_indexes(user_id)
        if page_indexes is None and not is_displayed:
            return
        async with asyncio.timeout(INBOX_TIMEOUT_SECONDS):
            for run_id in run_ids:
                while await staff_store.has_inbox_items(run_id):  # Another worker may hold the run's lease.
                    await asyncio.sleep(INBOX_POLL_INTERVAL_SECONDS)
        await self._publish_home(user_id, page_indexes or {})

    async def _publish_home(self, user_id: str, page_indexes: Mapping[str, int]) -> None:
        context, staff_store = self.context, StaffStore(self.context.store)
        queue_names = await context.fetch_user_queues(user_id)
        index_names: dict[HomeListName, list[str]] = {}
        if queue_names:
            index_names = {
                "urgent": [f"urgent:{name}" for name in queue_names],
                "overdue": [f"overdue:{name}" for name in queue_names],
                "mine": [f"holder:{user_id}"],
                "unassigned": [f"unassigned:{name}" for name in queue_names],
            }
        index_names["requests"] = [f"requester:{user_id}"]
        pages = await asyncio.gather(
            *(self._fetch_page(name, index_names[name], page_indexes.get(name, 0), queue_names) for name in index_names)
        )
        is_away = not await staff_store.filter_available_users([user_id])
        view = render_home(dict(zip(index_names, pages, strict=True)), is_away, context.desk, context.workspace)
        await context.slack_client.call_with_retry("views.publish", PUBLISH_TIMEOUT_SECONDS, user_id=user_id, view=view)

    async def _fetch_page(
        self, list_name: HomeListName, index_names: list[str], page_index: int, queue_names: list[str]
    ) -> HomePage:
        """Returns the last page if the list has shrunk below `page_index`."""
        store, limit = self.context.store, (page_index + 1) * ROWS_PER_PAGE
        is_own_list = list_name == "requests"
        run_ids, total_count = await StaffStore(store).query_merged_indexes(index_names, limit, descending=is_own_list)
        page_index = max(len(run_ids) - 1, 0) // ROWS_PER_PAGE
        runs = await asyncio.gather(*(fetch_run(store, run_id) for run_id in run_ids[page_index * ROWS_PER_PAGE :]))
        # The user may have left a queue, or a run may have moved since its index was read.
        readable_runs = [run for run in runs if run and (is_own_list or run.queue.name in queue_names)]
        return HomePage(readable_runs, page_index, total_count)
