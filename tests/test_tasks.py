import asyncio

import pytest

from bot.tasks import LoopPacer, restart_on_failure, run_in_background


async def test_failure_of_a_required_job_ends_the_block():
    async def raise_error():
        raise KeyError

    with pytest.raises(KeyError):
        async with run_in_background(raise_error()):
            await asyncio.Event().wait()


async def test_failed_job_is_logged_and_restarted_without_ending_the_block(logs, monkeypatch):
    monkeypatch.setattr("bot.tasks.RESTART_DELAY_SECONDS", 0)
    errors, finished = [ValueError("private text"), MemoryError()], asyncio.Event()

    async def run_job():
        if errors:
            raise errors.pop()
        finished.set()

    async with run_in_background(restart_on_failure("refit", run_job)):
        await finished.wait()

    assert [(line["event"], line["job"]) for line in logs] == [("job_failed", "refit")] * 2
    assert "private text" not in str(logs)


async def test_paced_burst_leaves_iterations_for_other_tasks_and_keeps_its_order():
    pacer, order = LoopPacer(slot_count=4), []

    async def continue_when_paced(number):
        await pacer.wait_for_slot()
        order.append(number)

    burst = asyncio.gather(*map(continue_when_paced, range(100)))
    for _ in range(5):
        await asyncio.sleep(0)
    assert 0 < len(order) <= 4 * 5
    await burst
    assert order == list(range(100))
