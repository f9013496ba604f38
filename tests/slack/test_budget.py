"""The Slack budget is shared by all workers and spent by priority."""

import asyncio
import math

import pytest

from bot.slack.budget import (
    HEADROOM_BY_PRIORITY,
    MIN_BURST_SIZE,
    BudgetExhaustedError,
    CallPolicy,
    Priority,
    SlackBudget,
    use_call_policy,
)
from bot.store import Store
from bot.store.budget import Bucket, BudgetStore

ONE_POST_PER_HOUR = 1 / 3600


async def reserve_call(budget, priority, method="chat.postMessage", max_wait_seconds=math.inf):
    with use_call_policy(CallPolicy(lambda: priority, max_wait_seconds)):
        await budget.reserve_call(method, "C1", 0, lambda: False)


def test_each_priority_leaves_at_least_the_headroom_of_the_one_above():
    headrooms = [HEADROOM_BY_PRIORITY[priority] for priority in Priority]

    assert headrooms == sorted(headrooms)
    assert headrooms[-1] <= MIN_BURST_SIZE - 1


async def test_concurrent_callers_take_no_more_than_the_burst(redis):
    buckets = BudgetStore(Store(redis))

    delays = await asyncio.gather(*(buckets.take_token(Bucket("C1", 100, 3), 0) for _ in range(5)))

    assert sorted(map(round, delays)) == [0, 0, 0, 100, 100]
    assert await buckets.take_token(Bucket("C2", 100, 3), 0) == 0


async def test_notices_of_one_worker_leave_a_slot_for_the_answer_of_another(redis):
    first, second = (SlackBudget(Store(redis), ONE_POST_PER_HOUR) for _ in range(2))
    await reserve_call(first, Priority.NOTICE)

    with pytest.raises(BudgetExhaustedError):
        await reserve_call(first, Priority.NOTICE, max_wait_seconds=1)
    await reserve_call(second, Priority.ANSWER, max_wait_seconds=1)


async def test_waiting_calls_are_served_by_priority_then_by_arrival(redis):
    budget, served_calls = SlackBudget(Store(redis), 100), []
    calls = list(enumerate([*reversed(Priority), *Priority]))

    async def make_call(index, priority):
        await reserve_call(budget, priority)
        served_calls.append((index, priority))

    await asyncio.gather(*(make_call(*call) for call in calls))

    assert served_calls == sorted(calls, key=lambda call: call[1])


async def test_method_is_paced_only_after_a_429_and_then_for_all_workers(redis):
    first, second = (SlackBudget(Store(redis)) for _ in range(2))
    for _ in range(200):
        await reserve_call(first, Priority.ANSWER, "users.info", max_wait_seconds=0)

    await first.record_rate_limit("users.info", "", 600)
    await second.record_rate_limit("users.info", "", 1)

    with pytest.raises(BudgetExhaustedError) as error:
        await reserve_call(second, Priority.ANSWER, "users.info", max_wait_seconds=1)
    assert error.value.retry_after_seconds > 500
