"""The library's features, on a model with no latency."""

import asyncio

from pydantic import BaseModel

from handoff import Agent, ScriptedModel, State, run, run_stream, run_sync, tool
from handoff.testing import call, together, transfer

REPEAT_COUNT = 3
MESSAGE_COUNT, WORD_COUNT, ITEM_COUNT, CALL_COUNT, AGENT_COUNT = 100, 500, 100, 5, 10


class Order(BaseModel):
    items: list[str]


@tool(read_only=True)
async def look_up(number: int) -> str:
    """Look up a record."""
    return f"Record {number}"


def create_agent(*replies, **options):
    return Agent("agent", "Be concise.", model=ScriptedModel(*replies), **options)


async def time_library(timings):
    scale = timings.scale
    roles = ("assistant", "user") * (MESSAGE_COUNT * scale // 2)
    messages = [{"role": role, "content": f"Message {number}. " * 20} for number, role in enumerate(roles)]
    order = Order(items=[f"Item {number}" for number in range(ITEM_COUNT * scale)])
    calls = together(*(call("look_up", number=number) for number in range(CALL_COUNT * scale)))
    for _ in range(REPEAT_COUNT):
        with timings.measure("`run` with earlier messages", MESSAGE_COUNT, "messages"):
            result = await run(create_agent("Done."), messages)
        with timings.measure("`run_sync` from a saved state", MESSAGE_COUNT, "messages"):
            state = State.model_validate_json(result.state.model_dump_json())
            await asyncio.to_thread(run_sync, create_agent("Done."), "And now?", state=state)
        with timings.measure("`run_stream`", WORD_COUNT, "deltas"):
            events = [event async for event in run_stream(create_agent("word " * WORD_COUNT * scale), "Go.")]
        assert len(events) > WORD_COUNT * scale
        with timings.measure("`output_type`", ITEM_COUNT, "list items"):
            assert (await run(create_agent(order.model_dump_json(), output_type=Order), "Go.")).output == order
        with timings.measure("Concurrent `read_only` calls", CALL_COUNT, "calls"):
            await run(create_agent(calls, "Done.", tools=[look_up]), "Go.")
        with timings.measure("Building agents, and a transfer", AGENT_COUNT, "agents"):
            model = ScriptedModel(transfer("team0"), "Done.")
            teams = [Agent(f"team{number}", "Be concise.", model=model) for number in range(AGENT_COUNT * scale)]
            await run(Agent("triage", "Transfer.", model=model, handoffs=teams), "Go.")
