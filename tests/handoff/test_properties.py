"""Property tests with random teams, filters and models over several turns. Each seed defines one simulation."""

import json
import random
import re
from collections import Counter
from contextlib import aclosing
from itertools import count

import pytest

from handoff import (
    Agent,
    Call,
    Context,
    Handoff,
    Reply,
    State,
    Team,
    apply,
    handoff_tool_name,
    last_messages,
    take_turn,
    tool,
    user_messages_only,
    without_tools,
)
from handoff import events as ev
from handoff.messages import format_transcript
from handoff.openai import chat, responses
from tests.handoff.helpers import assert_tool_calls_paired, format_prompt, round_trip_state

SEEDS = range(60)
MAX_STEPS = 10
FACT_PATTERN = re.compile(r"fact\d+x")  # each fact is unique, and originates from the requester or a tool


@tool(read_only=True)
async def look(ctx: Context) -> str:
    return ctx.app.fact()


@tool
async def act(ctx: Context) -> str:
    ctx.app.acts[ctx.call_key] += 1
    return ctx.app.fact()


async def redact_some_facts(messages, ctx):
    return [
        message.but(text=re.sub(r"fact\d*[0-4]x", "hidden", message.text)) for message in messages if not message.calls
    ]


async def allow_text(text, ctx):
    return None


async def echo(question, ctx):
    return question


class Simulation:
    """A random team, and a model that copies every fact in its prompt into its replies and tool arguments."""

    def __init__(self, seed, *, filters=True, interruption_rate=0.0):
        self.random, self.cuts, self.numbers = random.Random(seed), interruption_rate, count()
        self.requests, self.turns, self.acts, self.callbacks = [], [], Counter(), Counter()
        self.removed, self.filtered = set(), set()
        choose, draw_boolean = self.random.choice, self.draw_boolean
        choices = [None, None, user_messages_only, without_tools, last_messages(choose([1, 2, 5])), redact_some_facts]
        agents = [Agent(f"agent{n}", f"Be {n}.", tools=[look, act]) for n in range(self.random.randint(2, 6))]
        for agent in agents:
            agent.terminal = agent is not agents[0] and draw_boolean(0.1)
            agent.handoffs = [
                Handoff(
                    target,
                    context_filter=self.record_filter(choose(choices)) if filters else None,
                    history=choose([None, "full", "brief", "nested"]) if filters else None,
                    on_handoff=self.on_handoff,
                )
                for target in agents
                if draw_boolean(0.7) and not agent.terminal
            ]
            agent.tools += [choose(agents).as_tool()] if draw_boolean(0.3) else []
            agent.reviewer = Agent("reviewer", tools=[look, act]) if draw_boolean(0.2) else None
            agent.input_guards, agent.recall = choose([((), None), ([allow_text], None), ((), echo)])
        self.team = Team(
            agents[0],
            others=agents,
            model=self,
            history=choose(["full", "brief", "nested"]),
            router=choose([None, self.route]),
            max_handoff_depth=choose([1, 3, 3]),
            max_steps=MAX_STEPS,
            max_messages=choose([200, 200, 16]),
        )

    def draw_boolean(self, probability):
        return self.random.random() < probability

    def generate_fact(self):
        return f"fact{next(self.numbers)}x"

    def record_filter(self, context_filter):
        async def record_filter_call(messages, ctx):
            filtered_messages = context_filter(messages, ctx)
            filtered_messages = filtered_messages if isinstance(filtered_messages, list) else await filtered_messages
            self.filtered = set(FACT_PATTERN.findall(format_transcript(messages))) - set(
                FACT_PATTERN.findall(format_transcript(filtered_messages))
            )
            return filtered_messages

        return context_filter and record_filter_call

    async def on_handoff(self, ctx, _):
        if ctx.call_key not in self.callbacks:  # A retry after an interruption has the same key, and the same outcome.
            self.callbacks[ctx.call_key] = not self.draw_boolean(0.1)
        if not self.callbacks[ctx.call_key]:
            raise PermissionError("closed")

    async def route(self, ctx):
        return self.random.choice([None, *self.team.agents])

    async def step(self, request):
        self.requests.append((request, frozenset(self.removed)))
        facts = sorted(set(FACT_PATTERN.findall(format_prompt(request))))
        text = " ".join(facts) if self.draw_boolean(0.5) else "Hello"
        if self.draw_boolean(0.35):
            return Reply(self.random.choice([text, text, "PASS", "PASS", " "]), is_truncated=self.draw_boolean(0.05))
        names = [spec.name for spec in request.tools] * 3 + ["unknown", handoff_tool_name("agent0")]
        brief = {"reason": text, "summary": text, "artifact_ids": facts, "policy_quotes": facts}
        calls = []
        for name in self.random.choices(names, k=self.random.choice([1, 1, 1, 2, 3])):
            arguments = {} if name in ("look", "act") else {"task": text} if name.startswith("ask_") else brief
            calls.append(
                Call(name=name, arguments="{" if self.draw_boolean(0.05) else json.dumps(arguments), id="call_0")
            )
        return Reply(text, tuple(calls))

    async def run_conversation(self):
        state = State(run_id="run", agent_name=self.team.start.name)
        for _ in range(5):
            if self.draw_boolean(0.2):
                state = apply(state, ev.Noted(text=self.generate_fact(), role=self.random.choice(["staff", "note"])))
            state = apply(state, ev.Asked(text=self.generate_fact()))
            self.turns.append((state.agent_name, events := []))
            while state.turn.is_open:
                state = await self.run_turn(state, events)
        return self

    async def run_turn(self, state, events):
        """Run until the turn ends, or interrupt it just before or just after an event is stored."""
        async with aclosing(take_turn(self.team, state, self)) as turn:
            async for event in turn:
                assert len(events) < 1000
                if event.kind == "tool_returned" and self.draw_boolean(self.cuts):
                    return round_trip_state(state)
                state = apply(state, event)
                events.append(event)
                if event.kind == "transferred" and event.filtered_history is not None:
                    self.removed |= self.filtered
                if self.draw_boolean(self.cuts):
                    return round_trip_state(state)
        return state

    def filter_events(self, kind):
        return [event for _, events in self.turns for event in events if event.kind == kind]


def check_every_turn_ends(simulation):
    for _, events in simulation.turns:
        assert [event for event in events if event.kind in ("answered", "stopped")] == events[-1:]
        assert sum(ev.unwrap_delegated_event(event).kind == "stepped" for event in events) <= MAX_STEPS


def check_no_agent_is_visited_twice(simulation):
    for first, events in simulation.turns:
        transfers = [event for event in events if event.kind == "transferred"]
        visits = Counter([first, *(transfer.to_agent for transfer in transfers)])
        sent_back = [index for index, transfer in enumerate(transfers) if transfer.by == "wrong_team"]
        assert len(sent_back) <= 1
        for index in sent_back:
            visits[simulation.team.start.name] = 1
            visits[transfers[index].from_agent] -= [
                transfer.to_agent for transfer in transfers[index + 1 : index + 2]
            ] == [transfers[index].from_agent]
        assert max(visits.values()) == 1
        assert all(transfer.depth <= simulation.team.max_handoff_depth for transfer in transfers)


def check_calls_and_results_pair(simulation):
    for request, _ in simulation.requests:
        assert_tool_calls_paired(request)


def check_filtered_text_never_returns(simulation):
    for request, removed in simulation.requests:
        assert removed.isdisjoint(FACT_PATTERN.findall(format_prompt(request)))


def check_no_side_effect_repeats(simulation):
    assert set(simulation.acts.values()) <= {1}
    hops = [transfer for transfer in simulation.filter_events("transferred") if transfer.by != "wrong_team"]
    assert simulation.callbacks.total() == len(hops)


@pytest.mark.parametrize("interruption_rate", [0, 0.2])
async def test_invariants_hold_for_random_teams_and_interruptions(interruption_rate):
    covered_cases = set()
    for seed in SEEDS:
        simulation = await Simulation(
            f"{seed} {interruption_rate}", interruption_rate=interruption_rate
        ).run_conversation()
        check_every_turn_ends(simulation)
        check_no_agent_is_visited_twice(simulation)
        check_calls_and_results_pair(simulation)
        check_filtered_text_never_returns(simulation)
        check_no_side_effect_repeats(simulation)
        covered_cases |= {stop.code for stop in simulation.filter_events("stopped")} | {
            transfer.by for transfer in simulation.filter_events("transferred")
        }
        covered_cases |= {"filtered"} if simulation.removed else set()
    assert covered_cases >= {"DEAD_END", "HANDOFF_DEPTH_EXCEEDED", "STEP_LIMIT", "wrong_team", "router", "filtered"}
    assert ("OUTCOME_UNKNOWN" in covered_cases) == bool(interruption_rate)


async def test_agent_prompt_extends_previous_prompt_until_history_is_trimmed():
    extended = 0
    for seed in SEEDS:
        simulation = await Simulation(seed, filters=False, interruption_rate=0.05).run_conversation()
        requests, last = iter(request for request, _ in simulation.requests), {}
        for event in (event for _, events in simulation.turns for event in events):
            request = next(requests) if ev.unwrap_delegated_event(event).kind == "stepped" else None
            if event.kind == "trimmed":
                last = {}
            elif event.kind == "stepped":
                body = (chat, responses)[seed % 2].build_request_body(request, "model")
                messages = body.pop("messages", None) or body.pop("input")
                prompt = json.dumps([body, *messages]).removesuffix("]")
                assert prompt.startswith(last.get(request.agent, "")), seed
                extended += request.agent in last
                last[request.agent] = prompt
    assert extended > 250
