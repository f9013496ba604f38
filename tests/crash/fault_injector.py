"""Inject faults into the workers, Redis and Slack. At least one worker always stays available."""

import asyncio
from collections import Counter
from contextlib import suppress

from tests.processes import ProcessExitedError

HEALTH_CHECK_DELAY_SECONDS = 0.5  # how long the load balancer keeps routing to a stopped worker
FAULT_LABELS = {
    "kill": "workers killed (SIGKILL)",
    "freeze": "workers frozen past their leases (SIGSTOP)",
    "drain": "workers drained (SIGTERM)",
    "redis": "Redis nodes killed (SIGKILL), then restarted or failed over",
}


class FaultInjector:
    def __init__(self, config, random, slack, model, workers, redis):
        """`workers` maps each process to its model server."""
        self._config, self._random, self._slack, self._model = config, random, slack, model
        self._workers, self._redis = workers, redis
        self._available_workers, self._redis_is_up = list(workers), True
        self.injected_counts, self.problems = Counter(), []
        self._update_request_urls()

    def generate_schedule(self, size):
        """Return `size` fault kinds, evenly distributed, in a seeded order."""
        kinds = self._config.faults
        return [kind for _ in range(size) for kind in self._random.sample(kinds, len(kinds))][:size]

    async def wait_until_injectable(self, fault):
        while not (self._redis_is_up and (fault == "redis" or len(self._available_workers) > 1)):
            await asyncio.sleep(0.05)

    def inject_fault(self, fault):
        """Inject `fault` now, and return a coroutine that recovers from it."""
        self.injected_counts[fault] += 1
        random_fraction = self._random.random()
        if self._config.inject_hangs:
            self._slack.inject_fault(
                self._random.choice(["chat.postMessage", "chat.update", "conversations.replies"]), "hang"
            )
        if fault == "redis":
            self._redis_is_up = False
            if self._config.failover:
                self._redis.primary.kill()
                return self._complete_failover()
            node = self._random.choice(self._redis.nodes)
            node.kill()
            # Skewed to short outages.
            return self._restart_redis(node, self._config.max_outage_seconds * random_fraction**3)
        busiest_worker = max(
            self._available_workers, key=lambda worker: self._model.active_call_counts[self._workers[worker]]
        )
        self._available_workers.remove(busiest_worker)
        self._record_unexpected_exit(busiest_worker)
        asyncio.get_running_loop().call_later(HEALTH_CHECK_DELAY_SECONDS, self._update_request_urls)
        if fault == "freeze":
            busiest_worker.suspend()
            return self._resume_worker(busiest_worker, self._config.lease_seconds * (1.3 + random_fraction / 4))
        return self._restart_worker(busiest_worker, fault)

    def check_workers_running(self):
        for worker in self._available_workers:
            self._record_unexpected_exit(worker)

    async def _restart_redis(self, node, delay_seconds):
        await asyncio.sleep(delay_seconds)
        await asyncio.to_thread(node.start)
        self._redis_is_up = True

    async def _complete_failover(self):
        await asyncio.to_thread(self._redis.wait_for_promotion)
        await asyncio.to_thread(self._redis.restart_replica)
        self._redis_is_up = True

    async def _resume_worker(self, worker, delay_seconds):
        await asyncio.sleep(delay_seconds)
        worker.resume()
        self._mark_available(worker)

    async def _restart_worker(self, worker, fault):
        if fault == "kill":
            await worker.kill()
        elif exit_code := await worker.stop():
            self.problems.append(f"A worker exited with {exit_code} after SIGTERM: see {worker.log_path.name}")
        for _ in range(20):
            # Startup fails while Redis or Slack is down; retry as a supervisor would.
            with suppress(ProcessExitedError):
                return self._mark_available(await worker.start())
        return self._mark_available(await worker.start())

    def _mark_available(self, worker):
        self._available_workers.append(worker)
        self._update_request_urls()

    def _update_request_urls(self):
        if not self._config.socket:  # In Socket Mode, Slack keeps sending events to a frozen worker.
            self._slack.request_url = [worker.events_url for worker in self._available_workers]

    def _record_unexpected_exit(self, worker):
        if not worker.is_running:
            self.problems.append(f"A worker exited by itself: see {worker.log_path.name}")
