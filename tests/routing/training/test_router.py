"""The router in the running service."""

import asyncio
import threading
from unittest.mock import Mock

import pytest

from bot.cli.commands.forget import forget_user_or_thread
from bot.embeddings import local
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.routing import classifier, trainer
from bot.routing.example_index import Example, normalize_text
from bot.routing.router import (
    OUTCOME_WINDOW_SIZE,
    SUSPENSION_MISS_COUNT,
    Router,
    should_suspend_router,
)
from bot.sandbox import GUEST_USER_ID, HELP_CHANNEL_ID, REQUESTER_USER_ID
from bot.store import ShardKeys, routing
from bot.store.routing import PredictionOutcome
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply
from tests.routing.helpers import (
    BALANCE_QUESTION,
    RECIPE_QUESTION,
    correct_route,
    dump_redis,
    get_routers,
    get_training_examples,
    route_request,
    start_threads,
    stub_triage,
    wait_until,
)

ROUTED_BY_ROUTER, ROUTED_BY_TRIAGE = [("billing", "router")], [("billing", "model")]
CALLBACKS_SOURCE = """
from pydantic import BaseModel


class Ticket(BaseModel):
    priority: int = 1


def note(ctx, given):
    Path(__file__).with_name("noted").write_text(ctx.app.id)


def veto(ctx, given):
    raise ValueError("Billing is closed.")


def hide_numbers(messages, about):
    return [message.but(text=message.text.replace("checking", "***")) for message in messages]


def passes(text, ctx):
    return None
"""


def override_triage(**changes):
    return {"agents": {"triage": changes}}


def override_billing_handoff(**changes):
    return override_triage(handoffs=[{"to": "billing", **changes}, "technical"])


@pytest.fixture
def harness(unstarted_harness):
    stub_triage(unstarted_harness, lambda text: "billing")
    return unstarted_harness


# Routing


async def test_high_confidence_message_skips_triage_and_low_confidence_message_does_not(harness, build_desk_overrides):
    await harness.start(build_desk_overrides())

    thread = await harness.start_thread(f"Hi team, hope you are well! {BALANCE_QUESTION}? Thanks, Sam")

    assert ["You are billing." in request.instructions for request in harness.model.requests] == [True]
    assert "Billing team now" in harness.get_reply_texts(thread)[0]
    assert await route_request(harness, RECIPE_QUESTION) == ROUTED_BY_TRIAGE


async def test_restart_does_not_re_embed_examples(harness, build_desk_overrides, monkeypatch):
    await harness.start(build_desk_overrides())
    embed = Mock(wraps=DEFAULT_EMBEDDER.embed_texts)
    monkeypatch.setattr(DEFAULT_EMBEDDER, "embed_texts", embed)

    await harness.restart(build_desk_overrides())

    embed.assert_not_called()
    assert await route_request(harness, BALANCE_QUESTION) == ROUTED_BY_ROUTER


async def test_router_transfer_runs_handoff_callback_and_filter(harness, build_desk_overrides):
    await harness.start(
        build_desk_overrides(override_billing_handoff(on_handoff="tools.note", context_filter="tools.hide_numbers")),
        CALLBACKS_SOURCE,
    )

    await harness.start_thread(BALANCE_QUESTION)

    assert len(harness.model.requests) == 1
    assert (harness.desk_directory / "noted").read_text() == REQUESTER_USER_ID
    assert "my *** account" in harness.get_prompt()


ROUTER_BYPASS_CONFIGS = {
    "switched off": {"router": {"enabled": False}},
    "an example for triage": override_triage(examples=[BALANCE_QUESTION]),
    "typed input": override_billing_handoff(input_type="tools.Ticket"),
    "a tool": override_triage(tools=["tools.who_asks"]),
    "a guard": override_triage(input_guards=["tools.passes"]),
    "a procedure": override_triage(procedure=["Ask for the account number."]),
    "a disabled edge": override_billing_handoff(enabled=False),
    "a veto": override_billing_handoff(on_handoff="tools.veto"),
    "no hops allowed": {"max_handoff_depth": 0},
}


@pytest.mark.parametrize("changes", ROUTER_BYPASS_CONFIGS.values(), ids=ROUTER_BYPASS_CONFIGS)
async def test_triage_model_decides_when_config_excludes_router(harness, build_desk_overrides, changes):
    await harness.start(build_desk_overrides(changes), CALLBACKS_SOURCE)
    stub_triage(harness, lambda text: None)

    assert await route_request(harness, BALANCE_QUESTION) == []
    assert "You are triage." in harness.model.requests[0].instructions


async def test_guest_is_not_routed_to_members_only_team(harness, build_desk_overrides):
    await harness.start(build_desk_overrides())
    stub_triage(harness, lambda text: None)

    thread = await harness.start_thread(BALANCE_QUESTION, GUEST_USER_ID)

    assert (await harness.load_run(thread)).routing.agent_path == ("triage",)


async def test_returned_message_is_triaged_by_model_and_becomes_training_label(unstarted_harness, build_desk_overrides):
    harness = unstarted_harness
    await harness.start(build_desk_overrides())
    harness.queue_model_replies(
        build_tool_call_reply("wrong_team", reason="not ours"),
        build_tool_call_reply("transfer_to_technical", reason="a fault"),
        "Fixed.",
    )

    assert await route_request(harness, BALANCE_QUESTION) == [
        *ROUTED_BY_ROUTER,
        ("triage", "wrong_team"),
        ("technical", "model"),
    ]
    await wait_until(lambda: get_training_examples(harness)[0].get(BALANCE_QUESTION) == "technical")


# Training


async def test_router_without_examples_trains_from_traffic_in_every_worker(harness, examples, monkeypatch):
    team_of = {text: team for team, texts in examples.items() for text in texts}
    stub_triage(harness, lambda text: team_of.get(text, "billing"))
    monkeypatch.setattr(trainer, "REFRESH_DELAY_RANGE_SECONDS", (1, 1))
    await harness.start({"router": {"sample": 1}})  # so that triage labels them all
    await start_threads(harness, team_of)
    await harness.restart({"router": {"sample": 0}})
    await harness.start({"router": {"sample": 0}})

    await wait_until(lambda: all(len(worker_examples) > 130 for worker_examples in get_training_examples(harness)))

    assert [await route_request(harness, BALANCE_QUESTION) for _ in range(2)] == [ROUTED_BY_ROUTER] * 2


async def test_only_confirmed_first_decision_becomes_training_label(unstarted_harness):
    harness = unstarted_harness
    await harness.start()
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("transfer_to_technical", reason="theirs"), "Fixed."
    )
    await route_request(harness, "billing passed this on")
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Done.")
    await harness.start_thread("see the picture", "U0COLLEAGUE", files={"shot.pdf": b"%PDF"})
    harness.queue_model_replies("Which product?", TRANSFER_TO_BILLING, "Done.")
    await harness.send_reply(await harness.start_thread("it is broken"), "the second one")
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Done.")
    await route_request(harness, "this one stood")

    await wait_until(lambda: "this one stood" in get_training_examples(harness)[0])

    assert get_training_examples(harness) == [{"it is broken": None, "this one stood": "billing"}]


async def test_one_correction_reroutes_that_message_in_every_worker(harness, build_desk_overrides, examples):
    await harness.start(
        build_desk_overrides(
            {
                "agents": {
                    "billing": {
                        "examples": [BALANCE_QUESTION, *build_desk_overrides()["agents"]["billing"]["examples"]]
                    }
                }
            }
        )
    )
    await harness.start(build_desk_overrides())

    await correct_route(harness, await harness.start_thread(BALANCE_QUESTION), "technical")

    await wait_until(
        lambda: all(
            worker_examples.get(BALANCE_QUESTION) == "technical" for worker_examples in get_training_examples(harness)
        )
    )
    stub_triage(harness, lambda text: "technical")
    assert [(await route_request(harness, BALANCE_QUESTION))[0][0] for _ in range(2)] == ["technical"] * 2


async def test_router_uses_configured_examples_when_learning_is_disabled(harness, build_desk_overrides, examples):
    await harness.start(build_desk_overrides({"router": {"learn": False}}))
    await correct_route(harness, await harness.start_thread(BALANCE_QUESTION), "technical")
    await route_request(harness, RECIPE_QUESTION)

    new_trainer = trainer.RouterTrainer(harness.services[0].desk, harness.store)
    await new_trainer.refresh_router()

    assert len(new_trainer.router.classifier.examples) == sum(map(len, examples.values()))
    assert routing.CONFIRMED_RUNS_KEY not in await dump_redis(harness.store._redis)
    assert await route_request(harness, BALANCE_QUESTION) == ROUTED_BY_ROUTER


@pytest.mark.parametrize(
    ("is_labelled", "end"), [("stood", "retention"), ("stood", "edit"), ("corrected", "forget"), ("corrected", "edit")]
)
async def test_training_label_is_removed_from_every_worker_with_its_message(harness, is_labelled, end):
    await harness.start()
    await harness.start()
    thread = await harness.start_thread("my secret question")
    if is_labelled == "corrected":
        await correct_route(harness, thread, "technical")
    team = "technical" if is_labelled == "corrected" else "billing"
    await wait_until(lambda: get_training_examples(harness) == [{"my secret question": team}] * 2)

    if end == "retention":
        await harness.advance_clock(91 * 86400)
    elif end == "forget":
        await forget_user_or_thread(REQUESTER_USER_ID, harness.desk_directory)
    else:
        await harness.slack.edit_message(thread, "never mind")

    await wait_until(lambda: get_training_examples(harness) == [{}, {}])


async def test_training_labels_per_requester_are_limited(harness, monkeypatch):
    monkeypatch.setattr(routing, "MAX_SLOTS_PER_USER", 3)
    await harness.start()
    for number in range(8):
        await harness.start_thread(f"flood number {number}")
        harness.slack.advance_clock(60)

    assert len(harness.model.requests) == 16
    assert (
        1
        <= await harness.store._redis.zcard(
            ShardKeys.from_run_id(HELP_CHANNEL_ID).get_shared_key(routing.CONFIRMED_RUNS_KEY)
        )
        <= 3
    )


async def test_training_labels_of_removed_team_are_ignored(harness):
    stub_triage(harness, lambda text: text.split()[-1])
    await harness.start()
    await start_threads(harness, ["one for billing", "one for technical"])

    handoffs = {"triage": {"handoffs": ["billing"]}, "billing": {"handoffs": []}}
    await harness.restart({"agents": {"technical": None, **handoffs}})

    await wait_until(lambda: get_training_examples(harness) == [{"one for billing": "billing"}])


async def test_corrupt_log_does_not_stop_workers(harness, logs):
    await harness.start()
    corrupt_thread, _ = await start_threads(harness, ["first question", "second question"])
    await harness.stop()
    await harness.store._redis.lset(
        ShardKeys.from_run_id(HELP_CHANNEL_ID).get_log_key(f"{HELP_CHANNEL_ID}:{corrupt_thread['ts']}"), 0, "{"
    )

    await harness.start()

    await wait_until(lambda: get_training_examples(harness) == [{"second question": "billing"}])
    assert "lesson_unreadable" in [line["event"] for line in logs]


async def test_requests_are_answered_during_router_training(harness, build_desk_overrides, monkeypatch):
    await harness.start(build_desk_overrides())
    training_started, training_released = threading.Event(), threading.Event()
    monkeypatch.setattr(Router, "fit", lambda *_: (training_started.set(), training_released.wait(20)))
    await route_request(harness, RECIPE_QUESTION)
    await wait_until(training_started.is_set)

    async with asyncio.timeout(15):
        assert await route_request(harness, BALANCE_QUESTION) == ROUTED_BY_ROUTER
    training_released.set()


async def test_embedding_model_is_loaded_before_first_request(harness, monkeypatch):
    model, loads = local._load_model_once(), []
    # Replacing the cached function makes the test independent of whether an earlier test has loaded the model.
    monkeypatch.setattr(local, "_load_model_once", lambda: loads.append(threading.current_thread()) or model)

    await harness.start()

    await wait_until(lambda: loads)
    assert threading.main_thread() not in loads


async def test_failed_refit_keeps_the_worker_running_and_is_retried(harness, build_desk_overrides, monkeypatch, logs):
    await harness.start(build_desk_overrides())
    with monkeypatch.context() as patch:
        patch.setattr(Router, "fit", Mock(side_effect=MemoryError))
        await route_request(harness, RECIPE_QUESTION)
        await wait_until(lambda: "router_training_failed" in [line["event"] for line in logs])
        assert await route_request(harness, BALANCE_QUESTION) == ROUTED_BY_ROUTER

    await wait_until(lambda: normalize_text(RECIPE_QUESTION) in get_training_examples(harness)[0])


async def test_undone_correction_is_no_longer_a_label(harness, build_desk_overrides):
    await harness.start(build_desk_overrides())
    thread = await harness.start_thread(BALANCE_QUESTION)
    await correct_route(harness, thread, "technical")
    await wait_until(lambda: get_training_examples(harness)[0].get(BALANCE_QUESTION) == "technical")

    await correct_route(harness, thread, "billing")

    await wait_until(lambda: BALANCE_QUESTION not in get_training_examples(harness)[0])


async def test_cross_validation_runs_after_a_correction_or_many_new_labels(harness, build_desk_overrides, monkeypatch):
    router = Router((await harness.start(build_desk_overrides())).desk)
    await harness.stop()
    router.fit()
    labels = [Example.from_text(f"invoice number {number}", "billing", f"U{number}") for number in range(10)]
    compute_threshold = Mock(return_value=0.5)
    monkeypatch.setattr(classifier, "compute_threshold", compute_threshold)

    call_counts = []
    for learned_examples in (labels[:2], labels, [Example.from_text("my invoice", "technical"), *labels]):
        router.fit(learned_examples)
        call_counts.append(compute_threshold.call_count)

    assert call_counts == [0, 1, 2]


async def test_explanation_quotes_only_configured_examples(harness, build_desk_overrides, examples):
    await harness.start(build_desk_overrides())
    await route_request(harness, RECIPE_QUESTION)
    await wait_until(lambda: normalize_text(RECIPE_QUESTION) in get_training_examples(harness)[0])
    (router,) = get_routers(harness)

    explanation = await router.explain_prediction(RECIPE_QUESTION, "billing")

    assert len(explanation.nearest_examples) == 3
    assert set(explanation.nearest_examples) <= set(map(normalize_text, examples["billing"]))
    assert (await router.explain_prediction(BALANCE_QUESTION, "billing")).confidence >= router.classifier.threshold
    assert (await router.explain_prediction(BALANCE_QUESTION, "technical")).confidence == 0


# Self-monitoring


async def test_router_is_suspended_in_every_worker_while_samples_disagree(harness, build_desk_overrides):
    await harness.start(build_desk_overrides({"router": {"sample": 1, "learn": False}}))
    stub_triage(harness, lambda text: "technical")
    await start_threads(harness, [BALANCE_QUESTION] * SUSPENSION_MISS_COUNT)
    await wait_until(lambda: get_routers(harness)[0].is_suspended)

    await harness.restart(build_desk_overrides({"router": {"learn": False}}))
    await wait_until(lambda: get_routers(harness)[0].is_suspended)
    stub_triage(harness, lambda text: "billing")
    assert await route_request(harness, BALANCE_QUESTION) == ROUTED_BY_TRIAGE

    await start_threads(harness, [BALANCE_QUESTION] * OUTCOME_WINDOW_SIZE)
    await wait_until(lambda: not get_routers(harness)[0].is_suspended)
    assert await route_request(harness, BALANCE_QUESTION) == ROUTED_BY_ROUTER


async def test_router_is_suspended_after_repeated_corrections(harness, build_desk_overrides):
    await harness.start(build_desk_overrides({"router": {"learn": False}}))
    for thread in await start_threads(harness, [BALANCE_QUESTION] * SUSPENSION_MISS_COUNT):
        await correct_route(harness, thread, "technical")

    await wait_until(lambda: get_routers(harness)[0].is_suspended)


async def test_high_confidence_messages_are_sampled_at_configured_rate(harness, build_desk_overrides):
    await harness.start(build_desk_overrides({"router": {"sample": 0.5, "learn": False}}))

    await start_threads(harness, [BALANCE_QUESTION] * 40)

    assert 5 <= sum("You are triage." in request.instructions for request in harness.model.requests) <= 35


def test_uncorrected_predictions_do_not_mask_failed_samples():
    checks = [PredictionOutcome(index, is_sampled=index % 20 == 0, is_correct=index % 100 != 0) for index in range(500)]
    assert should_suspend_router(checks)
    assert not should_suspend_router(checks[1:])
