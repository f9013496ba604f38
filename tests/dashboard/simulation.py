"""Simulates threads as events, and stores them through the real projections. The benchmark uses it too."""

from bot.analytics.projections import create_analytics_projections
from bot.desk.users import User
from bot.engine.projections import build_commit_writes
from bot.runs import events
from bot.runs.outbox import Answer
from bot.runs.ownership import Transition
from bot.runs.reducers import create_empty_run
from bot.runs.timers import SECONDS_PER_DAY
from bot.runs.unit_of_work import UnitOfWork
from bot.store import ShardKeys
from handoff import Retrieval
from handoff.events import Admitted, Answered, Stepped, Stopped, ToolReturned, Transferred
from tests.redis_server import get_client

MODEL_NAME = "gpt-6-luna"
CHANNEL_IDS = list({ShardKeys.from_run_id(f"C{index}"): f"C{index}" for index in range(200)}.values())  # One per shard.
TEAM_WEIGHTS = {"billing": 5, "technical": 4, "accounts": 2}
ESCALATION_RATES = {"billing": 0.08, "technical": 0.25, "accounts": 0.1}
MEAN_CLAIM_SECONDS = {"billing": 400, "technical": 5_000, "accounts": 700}
TOOL_FAILURE_RATES = {"billing": 0.01, "technical": 0.01, "accounts": 0.4}
TOOL_NAMES = {"billing": "lookup_invoice", "technical": "check_status", "accounts": "reset_password"}
SLA_SECONDS = 3 * 3600
UNCOVERED_QUESTIONS = [
    "How do I set up single sign-on with Okta?",
    "Does single sign-on work with Okta?",
    "Hi team, we need Okta SSO. Is it supported?",
    "Can I pay by bank transfer?",
    "Do you accept payment by wire transfer?",
    "Where is our data hosted?",
]


def simulate_thread(random, number, opened_at, router_share=0.7):
    """Return the state changes of one thread, from its first message to its end."""
    ts, (team,) = f"{int(opened_at)}.{number:06}", random.choices(list(TEAM_WEIGHTS), list(TEAM_WEIGHTS.values()))
    unit_of_work = UnitOfWork(None, create_empty_run(f"{CHANNEL_IDS[number % len(CHANNEL_IDS)]}:{ts}"), opened_at, str)
    requester, is_gap = User(id=f"U{random.randrange(500)}", name="Requester"), random.random() < 0.05
    text = random.choice(UNCOVERED_QUESTIONS) if is_gap else f"I was charged twice for INV-{number}."

    def record_events(delay_seconds, *new_events):
        unit_of_work.now += delay_seconds
        for event in new_events:
            unit_of_work.record_event(event)

    record_events(
        0, events.RunOpened(requester=requester, ts=ts, channel_kind="help", is_private=False, agent="triage")
    )
    record_events(0, events.MessageReceived(role="asker", author=requester, text=text, ts=ts, thread_ts=ts))
    decider = "router" if random.random() < router_share else "model"
    if decider == "model":
        record_events(1, Stepped(agent="triage", model=MODEL_NAME, input_tokens=600, output_tokens=40))
        if random.random() < 0.2:
            record_events(
                0, events.StepDiscarded(agent="billing", model=MODEL_NAME, input_tokens=900, output_tokens=30)
            )
    record_events(0, Transferred(from_agent="triage", to_agent=team, by=decider))
    if team == "technical":
        record_events(0, events.QueueChanged(queue_name="engineering", is_private=False))
    retrieval = Retrieval(coverage="uncovered" if is_gap else "covered")
    record_events(0, Admitted(agent=team, recalled="Passages", retrieval=retrieval))
    has_failed = random.random() < TOOL_FAILURE_RATES[team]
    record_events(0, ToolReturned(agent=team, call_id="1", name=TOOL_NAMES[team], output="", failed=has_failed))
    tokens = {"input_tokens": random.randint(900, 3000), "cached_input_tokens": 512, "output_tokens": 120}
    record_events(random.uniform(1, 6), Stepped(agent=team, model=MODEL_NAME, **tokens))
    if random.random() < ESCALATION_RATES[team]:
        record_events(0, Stopped(code="ESCALATED"), events.OwnerChanged(transition=Transition.PAGE))
        record_events(0, events.CardRaised(cause="escalated"))
        if (claim_seconds := random.expovariate(1 / MEAN_CLAIM_SECONDS[team])) > SLA_SECONDS:
            record_events(SLA_SECONDS, events.SlaAlerted(target="first_response", is_breach=True))
            claim_seconds -= SLA_SECONDS
        record_events(claim_seconds, events.OwnerChanged(transition=Transition.CLAIM, actor_id="US", assignee_id="US"))
        record_events(random.expovariate(1 / 7200), events.OwnerChanged(transition=Transition.RESOLVE, actor_id="US"))
        return unit_of_work.changes
    answer = Answer(id="1", agent=team, text="Done.", covered_message_count=1)
    record_events(0, Answered(agent=team, text="Done."), events.OutboxItemQueued(item=answer))
    record_events(0.3, events.OutboxItemSent(item_id="1"))
    if not has_failed and random.random() < 0.45:
        record_events(random.expovariate(1 / 90), events.AnswerRated(answer_number=1, is_helpful=True))
        record_events(0, events.OwnerChanged(transition=Transition.RESOLVE, actor_id=requester.id))
        return unit_of_work.changes
    if random.random() < (0.6 if has_failed else 0.06):
        record_events(30, events.AnswerRated(answer_number=1, is_helpful=False))
    record_events(SECONDS_PER_DAY, events.RunIdled())
    return unit_of_work.changes


async def store_threads(store, threads, time_zone):
    pipeline, projections = get_client(store).pipeline(transaction=False), create_analytics_projections(time_zone)
    for changes in threads:
        for command in build_commit_writes(changes, projections):
            pipeline.execute_command(*command)
        if len(pipeline) > 5_000:
            await pipeline.execute()
    await pipeline.execute()
