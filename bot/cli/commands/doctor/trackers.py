"""Checks each queue's tracker. It writes nothing to it."""

import time

from bot.cli.commands.doctor.context import DoctorContext, Findings
from bot.integrations.tickets.factory import get_tracker_key_path, open_trackers
from bot.integrations.tickets.protocol import TrackerError
from bot.runs.ticket_indexes import get_failing_tickets_index
from bot.store import open_store


async def check_trackers(context: DoctorContext) -> Findings:
    desk_file = context.desk_file
    async with open_trackers(desk_file, time.time) as connections:
        for connection in connections:
            key_path, name = get_tracker_key_path(connection.queue_name), f"The {connection.queue_name} queue's tracker"
            try:
                await connection.tracker.check_access()
                await connection.tracker.list_changes("")
            except TrackerError as error:
                yield "FAIL", str(desk_file.build_error(key_path, str(error)))
            except Exception as error:
                yield "FAIL", str(desk_file.build_error(key_path, f"Its client raised {type(error).__name__}."))
            else:
                yield "ok", f"{name} accepts the credentials and lists changes."
            async with open_store(context.settings) as store:
                _, failing_count = await store.query_index(get_failing_tickets_index(connection.config.tracker_id), 1)
            if failing_count:
                yield "FAIL", f"{name} has tickets that fail to sync: {failing_count:,}. Each card shows the error."
