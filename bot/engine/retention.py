"""Reschedules idle runs whose due times were computed by an earlier release, or from another `retention`."""

import json
from dataclasses import dataclass

from bot.desk.desk import Desk
from bot.engine.periodic_jobs import PeriodicJob
from bot.engine.repository import load_run
from bot.logs import describe_error, log
from bot.runs.timers import get_expiry_time
from bot.store import Store


@dataclass
class RetentionJob:
    desk: Desk
    store: Store

    async def apply_retention(self, job: PeriodicJob) -> None:
        """Reads no run unless a queue's `retention` differs from the value that was last applied."""
        retentions = {name: queue.config.retention.total_seconds() for name, queue in self.desk.queues.items()}
        if retentions != json.loads(job.state.get("retention_by_queue", "{}")):
            async for run_id in self.store.iterate_run_ids():
                await self._reschedule_run(run_id)
                await job.save_state()
            await job.save_state(retention_by_queue=json.dumps(retentions))

    async def _reschedule_run(self, run_id: str) -> None:
        if not (stored_run := await self.store.read_stored_run(run_id)):
            return
        try:
            run = load_run(run_id, stored_run)
            expires_at = get_expiry_time(run, self.desk)
        except Exception as error:  # One unreadable run must not block the others.
            log.error("retention_failed", run=run_id, error=describe_error(error))
            return
        if run.is_with_staff and not stored_run.snapshot:
            # An earlier release stored it. Processing it writes the indexes that App Home reads.
            await self.store.lower_due_time(run_id, self.store.clock())
        elif expires_at is not None:
            await self.store.lower_due_time(run_id, expires_at)
