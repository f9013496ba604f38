"""The two libraries alone: a turn with one transfer and one tool, on a model that answers at once. CPU time."""

import re
import time

import agents
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseTextDeltaEvent,
)

import handoff
from handoff.testing import call, say, transfer

TURN_COUNT = 300
MEASURES = ("Library alone, a turn (µs)", "Library alone, a streamed turn (µs)")
QUESTION, ANSWER = "I was charged twice for INV-1190.", "One charge will be refunded."
DELTAS = re.findall(r"\s*\S+", ANSWER)


async def lookup_invoice(invoice_id: str) -> str:
    """Look up an invoice."""
    return "Charged twice."


class HandoffModel:
    def __init__(self):
        self.script = [transfer("billing"), call("lookup_invoice", invoice_id="INV-1190"), say(ANSWER)]
        self.steps = -1

    async def step(self, request):
        self.steps += 1
        return self.script[self.steps % 3]

    async def stream(self, request):
        reply = await self.step(request)
        for delta in DELTAS if reply.text else ():
            yield delta
        yield reply


class AgentsSdkModel(agents.Model):
    def __init__(self):
        def build_call(name, arguments):
            return ResponseFunctionToolCall(type="function_call", call_id=name, name=name, arguments=arguments)

        text = ResponseOutputText(type="output_text", text=ANSWER, annotations=[])
        answer = ResponseOutputMessage(type="message", id="m", role="assistant", status="completed", content=[text])
        self.script = [
            build_call("transfer_to_billing", "{}"),
            build_call("lookup_invoice", '{"invoice_id": "INV-1190"}'),
            answer,
        ]
        # Built once, so that the measurement holds none of the fake model's own work.
        self.streams = [
            [
                ResponseCompletedEvent.model_construct(
                    type="response.completed", response=Response.model_construct(id="r", output=[item])
                )
            ]
            for item in self.script
        ]
        self.streams[-1][:0] = [
            ResponseTextDeltaEvent.model_construct(type="response.output_text.delta", delta=delta) for delta in DELTAS
        ]
        self.steps = -1

    async def get_response(self, *args, **kwargs):
        self.steps += 1
        return agents.ModelResponse([self.script[self.steps % 3]], agents.Usage(), None)

    async def stream_response(self, *args, **kwargs):
        self.steps += 1
        for event in self.streams[self.steps % 3]:
            yield event


def build_handoff_turn():
    model = HandoffModel()
    billing = handoff.Agent("billing", "Be concise.", model=model, tools=[handoff.tool(lookup_invoice)])
    triage = handoff.Agent("triage", "Transfer.", model=model, handoffs=[billing])

    async def run_turn():
        return (await handoff.run(triage, QUESTION)).output

    async def stream_turn():
        return "".join(
            [event.text async for event in handoff.run_stream(triage, QUESTION) if event.kind == "text_delta"]
        )

    return run_turn, stream_turn


def build_agents_sdk_turn():
    model = AgentsSdkModel()
    billing = agents.Agent(
        "billing", instructions="Be concise.", model=model, tools=[agents.function_tool(lookup_invoice)]
    )
    triage = agents.Agent("triage", instructions="Transfer.", model=model, handoffs=[billing])

    async def run_turn():
        return (await agents.Runner.run(triage, QUESTION)).final_output

    async def stream_turn():
        events = agents.Runner.run_streamed(triage, QUESTION).stream_events()
        raw_events = [event.data async for event in events if event.type == "raw_response_event"]
        return "".join(event.delta for event in raw_events if event.type == "response.output_text.delta")

    return run_turn, stream_turn


async def measure_library(traffic, report, rounds):
    agents.set_tracing_disabled(True)
    turns = {"Switchboard": build_handoff_turn(), "Peer": build_agents_sdk_turn()}
    for warming_up in [True] + [False] * rounds:
        for index, measure in enumerate(MEASURES):
            for name, functions in turns.items():
                started_at = time.process_time()
                for _ in range(TURN_COUNT):
                    assert await functions[index]() == ANSWER
                if not warming_up:
                    report.add_sample(measure, name, (time.process_time() - started_at) / TURN_COUNT * 1e6)
