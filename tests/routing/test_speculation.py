"""Speculative routing in the running service, on a desk with descriptions and no examples."""

import asyncio
import random
from itertools import takewhile

import pytest

from bot.routing.guesser import MIN_EXAMPLES_FOR_GUESS, MIN_EXAMPLES_FOR_SECOND_GUESS
from bot.routing.speculation import MIN_SUSPENSION_MISS_COUNT, RATE_LIMIT_PAUSE_SECONDS
from bot.runs.unit_of_work import replay_log
from bot.sandbox import BOT_USER_ID, GUEST_USER_ID, HELP_CHANNEL_ID, REQUESTER_USER_ID, STAFF_USER_ID, ModelReply
from tests.harness import ESCALATE_TO_HUMAN, REFUND, TRANSFER_TO_BILLING, build_tool_call_reply, merge_config
from tests.routing.helpers import create_requester, wait_until

BILLING_QUESTION = "I was charged twice for INV-1190."
TECHNICAL_QUESTION = "The app crashes with an error."
TRANSFER_TO_TECHNICAL = build_tool_call_reply("transfer_to_technical", reason="a bug")
DESK_OVERRIDES = {
    "router": {"learn": False},
    "agents": {
        "billing": {"description": "Charges, invoices and refunds.", "tools": ["tools.record", "tools.issue_refund"]},
        "technical": {"description": "Errors, crashes and bugs.", "tools": ["tools.record"]},
    },
}
TOOLS_SOURCE = """

@tool
def record(value: str) -> str:
    "Record a value."
    with Path(__file__).with_name("recorded").open("a") as file:
        file.write(f"{value}\\n")
    return "Recorded"


def accept(first, second):
    return None
"""


def get_agent_name(request):
    return next(name for name in ("triage", "billing", "technical") if f"You are {name}." in request.instructions)


def list_called_agents(harness):
    return sorted(map(get_agent_name, harness.model.requests))


def list_speculative_calls(harness):
    processors = harness.services[-1].worker.processors.values()
    return [call for processor, _ in processors for call in processor._speculator._calls]


async def wait_for_speculation(harness):
    """Return once each speculative call has reached the model, or it is certain that none will be made."""

    def is_settled():
        is_guessing = any(task.get_name() == "guess" for task in asyncio.all_tasks())
        called_agents = list(map(get_agent_name, harness.model.requests))
        agents_after_triage = set(takewhile(lambda name: name != "triage", reversed(called_agents)))
        return not is_guessing and all(
            call.task.done() or (call.request and call.request.agent in agents_after_triage)
            for call in list_speculative_calls(harness)
        )

    await wait_until(is_settled)


def stub_models(harness, triage_reply, respond_as_team=lambda request: f"{get_agent_name(request)} answers."):
    """Triage replies only after the speculation has started, as a model with real latency would."""

    async def respond_as_triage():
        await wait_for_speculation(harness)
        return await triage_reply() if callable(triage_reply) else triage_reply

    harness.model.requests.clear()
    harness.model.respond = lambda request: (
        respond_as_triage() if get_agent_name(request) == "triage" else respond_as_team(request)
    )


async def start_desk(harness, overrides=None):
    await harness.restart(merge_config(DESK_OVERRIDES, overrides or {}), TOOLS_SOURCE)


async def load_events(harness, thread, kind):
    run_id = f"{thread['channel']}:{thread['ts']}"
    (logs,) = [logs async for logs in harness.store.read_run_lists([run_id])]
    return [change.entry.event for change in replay_log(run_id, logs[run_id]) if change.entry.event.kind == kind]


def read_recorded_values(harness):
    path = harness.desk_directory / "recorded"
    return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
def harness(unstarted_harness):
    return unstarted_harness


@pytest.mark.parametrize("history", ["brief", "full", "nested"])
async def test_reply_is_used_when_triage_chooses_the_guessed_team(harness, history):
    await start_desk(harness, {"history": history})
    stub_models(harness, build_tool_call_reply("transfer_to_billing", reason="a charge", artifact_ids=["INV-1190"]))

    thread = await harness.start_thread(BILLING_QUESTION)

    assert list(map(get_agent_name, harness.model.requests)).count("billing") == 1
    assert not any("Reason: a charge" in str(request.messages) for request in harness.model.requests)
    assert "billing answers." in harness.get_reply_texts(thread)[0]
    assert [step.agent for step in await load_events(harness, thread, "stepped")] == ["triage", "billing"]
    assert not await load_events(harness, thread, "step_discarded")


async def test_wrong_guess_is_counted_but_runs_no_tool_and_enters_no_history(harness):
    await start_desk(harness)
    replies = {"billing": build_tool_call_reply("record", value="speculative"), "technical": "Fixed."}
    stub_models(harness, TRANSFER_TO_TECHNICAL, lambda request: replies[get_agent_name(request)])

    thread = await harness.start_thread(BILLING_QUESTION)

    assert list_called_agents(harness) == ["billing", "technical", "triage"]
    assert not read_recorded_values(harness)
    assert "billing" not in (await harness.load_run(thread)).conversation.model_dump_json()
    (discarded,) = await load_events(harness, thread, "step_discarded")
    assert (discarded.agent, discarded.model) == ("billing", "gpt-6-luna") and discarded.input_tokens > 0


@pytest.mark.parametrize("team", ["billing", "technical"])
async def test_near_tie_between_well_trained_teams_starts_both_and_uses_the_reply_of_the_chosen_one(harness, team):
    examples = [f"The invoice page crashes, case {number}" for number in range(MIN_EXAMPLES_FOR_SECOND_GUESS)]
    await start_desk(harness, {"agents": {name: {"examples": examples} for name in ("billing", "technical")}})
    stub_models(harness, build_tool_call_reply(f"transfer_to_{team}", reason="their subject"))

    thread = await harness.start_thread("The invoice page crashes")

    assert list_called_agents(harness) == ["billing", "technical", "triage"]
    assert not any("their subject" in str(request.messages) for request in harness.model.requests)
    assert f"{team} answers." in harness.get_reply_texts(thread)[0]
    (discarded,) = await load_events(harness, thread, "step_discarded")
    assert discarded.agent != team


async def test_near_tie_between_teams_with_few_examples_starts_one_call(harness):
    examples = [f"The invoice page crashes, case {number}" for number in range(MIN_EXAMPLES_FOR_GUESS)]
    await start_desk(harness, {"agents": {name: {"examples": examples} for name in ("billing", "technical")}})
    stub_models(harness, "Which invoice?")

    await harness.start_thread("The invoice page crashes")

    assert len(harness.model.requests) == 2


async def test_unfinished_wrong_guess_does_not_delay_the_answer_and_has_estimated_tokens(harness):
    await start_desk(harness)
    released = asyncio.Event()

    async def respond_late(request):
        await released.wait()
        return "Too late."

    stub_models(harness, "Which invoice?", respond_late)

    thread = await harness.start_thread(BILLING_QUESTION)
    released.set()

    assert "Which invoice?" in harness.get_reply_texts(thread)[0]
    (discarded,) = await load_events(harness, thread, "step_discarded")
    assert discarded.input_tokens > 0 and discarded.output_tokens == 0


async def test_team_is_asked_again_when_triage_writes_a_summary(harness):
    await start_desk(harness)
    stub_models(harness, build_tool_call_reply("transfer_to_billing", reason="a charge", summary="A key account."))

    thread = await harness.start_thread(BILLING_QUESTION)

    assert "A key account." in harness.get_prompt()
    assert len(await load_events(harness, thread, "step_discarded")) == 1


async def test_message_that_arrives_during_speculation_is_read_before_the_answer(harness):
    await start_desk(harness)
    has_started, released = asyncio.Event(), asyncio.Event()

    async def respond_as_triage():
        has_started.set()
        await released.wait()
        return TRANSFER_TO_BILLING

    stub_models(harness, respond_as_triage, lambda request: f"Read both: {'INV-7' in str(request.messages)}")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, BILLING_QUESTION)
    await wait_until(has_started.is_set)
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "And for INV-7.", thread["ts"])
    released.set()
    await harness.wait_until_idle()

    (answer,) = harness.get_reply_texts(thread)
    assert "Read both: True" in answer


async def test_failed_speculative_call_does_not_fail_the_turn(harness):
    await start_desk(harness)
    replies = [ModelReply.from_error(400), "Refunded."]

    async def respond_as_triage():
        (call,) = list_speculative_calls(harness)
        await call.task
        return TRANSFER_TO_BILLING

    stub_models(harness, respond_as_triage, lambda request: replies.pop(0))

    assert "Refunded." in harness.get_reply_texts(await harness.start_thread(BILLING_QUESTION))[0]


def override_billing(**changes):
    return {"agents": {"billing": changes}}


def override_handoff(**changes):
    return {"agents": {"triage": {"handoffs": [{"to": "billing", **changes}, "technical"]}}}


PRIVATE_QUEUE = {"queues": {"people": {"channel": "#people", "private": True}}}
EXCLUDED_CONFIGS = {
    "speculate is false": {"router": {"speculate": False}},
    "router is disabled": {"router": {"enabled": False}},
    "another endpoint": lambda url: override_billing(model={"name": "other", "base_url": url + "/"}),
    "another gateway header": override_billing(model={"name": "other", "headers": {"X-Provider": "other"}}),
    "handoff filter": override_handoff(context_filter="without_tools"),
    "desk filter": {"context_filter": "without_tools"},
    "team's input guard": override_billing(input_guards=["tools.accept"]),
    "triage's input guard": {"agents": {"triage": {"input_guards": ["tools.accept"]}}},
    "on_handoff": override_handoff(on_handoff="tools.accept"),
    "disabled handoff": override_handoff(enabled=False),
    "guessed team is private": PRIVATE_QUEUE | override_billing(queue="people"),
    "another team is private": PRIVATE_QUEUE | {"agents": {"technical": {"queue": "people"}}},
}


@pytest.mark.parametrize("overrides", EXCLUDED_CONFIGS.values(), ids=EXCLUDED_CONFIGS)
async def test_only_triage_reads_the_message_where_it_could_be_withheld_from_the_team(harness, overrides):
    harness.slack.add_channel("people", [BOT_USER_ID, STAFF_USER_ID], private=True)
    await start_desk(harness, overrides(harness.model.url) if callable(overrides) else overrides)
    stub_models(harness, "Which invoice?")

    await harness.start_thread(BILLING_QUESTION)

    assert list_called_agents(harness) == ["triage"]


async def test_team_that_is_paused_or_does_not_serve_the_requester_is_not_called(harness):
    await start_desk(harness)
    stub_models(harness, "Which invoice?")

    await harness.start_thread(BILLING_QUESTION, GUEST_USER_ID)
    await harness.store.set_agents_paused(["billing"], True)
    await wait_until(lambda: harness.services[0].desk.is_paused("billing"))
    await harness.start_thread(BILLING_QUESTION)

    assert list_called_agents(harness) == ["triage", "triage"]


async def is_speculated(harness, triage_reply):
    """Send BILLING_QUESTION, and return whether billing was called before triage's transfer."""
    stub_models(harness, triage_reply)
    await harness.start_thread(BILLING_QUESTION, create_requester(harness))
    return any(
        get_agent_name(item) == "billing" and "Reason:" not in str(item.messages) for item in harness.model.requests
    )


async def test_speculation_is_suspended_while_most_guesses_are_wrong(harness):
    await start_desk(harness)

    while_wrong = [await is_speculated(harness, TRANSFER_TO_TECHNICAL) for _ in range(MIN_SUSPENSION_MISS_COUNT)]
    while_right = [await is_speculated(harness, TRANSFER_TO_BILLING) for _ in range(MIN_SUSPENSION_MISS_COUNT + 1)]

    assert all(while_wrong)
    assert while_right == [False] * MIN_SUSPENSION_MISS_COUNT + [True]


async def test_rate_limit_pauses_speculation_and_the_speculative_call_is_not_retried(harness):
    await start_desk(harness)
    stub_models(harness, "Which invoice?", lambda request: ModelReply.from_error(429))
    respond = harness.model.respond

    async def respond_after_rate_limit(request):
        await wait_until(lambda: harness.services[0].worker.dependencies.speculation_policy.is_suspended)
        return await respond(request)

    harness.model.respond = lambda item: (respond_after_rate_limit if get_agent_name(item) == "triage" else respond)(
        item
    )
    await harness.start_thread(BILLING_QUESTION)

    assert list_called_agents(harness) == ["billing", "triage"]
    assert not await is_speculated(harness, TRANSFER_TO_BILLING)
    await harness.advance_clock(RATE_LIMIT_PAUSE_SECONDS)
    assert await is_speculated(harness, TRANSFER_TO_BILLING)


async def run_random_conversation(harness, seed):
    """Each reply is a function of the seed, the agent and its messages. Return what users see, and the state."""

    def choose_reply(request):
        agent = get_agent_name(request)
        texts = [str(message["content"]) for message in request.messages if message["role"] != "user"]
        generator = random.Random(f"{seed} {agent} {texts}")
        record = build_tool_call_reply("record", value=f"{seed} {agent} {len(texts)}")
        other_reply = {"billing": REFUND, "technical": build_tool_call_reply("wrong_team", reason="not a bug")}[agent]
        return generator.choice([f"Answer {generator.random()}"] * 3 + [record] * 3 + [ESCALATE_TO_HUMAN, other_reply])

    generator, user_id = random.Random(seed), create_requester(harness)
    with_summary = build_tool_call_reply("transfer_to_billing", reason="a charge", summary="Urgent.")
    question, transfer = generator.choice(
        [(BILLING_QUESTION, TRANSFER_TO_BILLING), (TECHNICAL_QUESTION, TRANSFER_TO_TECHNICAL)]
    )
    alternatives = [TRANSFER_TO_BILLING, TRANSFER_TO_TECHNICAL, with_summary, ESCALATE_TO_HUMAN, "Which product?"]
    stub_models(harness, generator.choice([transfer] * 5 + alternatives), choose_reply)
    thread = await harness.start_thread(question, user_id)
    await harness.send_reply(thread, "It is still not right.", user_id)

    run = await harness.load_run(thread)
    history = [
        (item.role, item.agent, item.calls, item.role == "note" or item.text) for item in run.conversation.history
    ]
    steps, discarded = [await load_events(harness, thread, kind) for kind in ("stepped", "step_discarded")]
    assert len(steps) + len(discarded) == len(harness.model.requests)
    return (harness.get_reply_texts(thread), run.ownership.owner, history), len(discarded)


async def test_posts_tool_calls_and_history_are_the_same_with_speculation_on_and_off(harness):
    outcomes, discarded_counts = {}, {}
    for is_on in (True, False):
        await start_desk(harness, {"router": {"speculate": is_on}})
        results, discarded_counts[is_on] = zip(
            *[await run_random_conversation(harness, seed) for seed in range(20)], strict=True
        )
        outcomes[is_on] = results, read_recorded_values(harness)
        (harness.desk_directory / "recorded").unlink()

    assert outcomes[True] == outcomes[False]
    assert any(discarded_counts[True]) and not all(discarded_counts[True]) and not any(discarded_counts[False])
