"""Sends each agent's real prompt and tool schemas to its model, after a transfer. Every tool is replaced by a stub."""

import re
from contextlib import aclosing

from bot.cli.commands.doctor.context import DoctorContext, Findings
from bot.desk.config.models import ModelConfig
from bot.desk.desk import Desk
from bot.desk.model_factory import get_api_key_variable, list_distinct_models, open_model_factory
from bot.desk.users import User
from bot.errors import SetupError
from handoff import (
    Agent,
    Message,
    Model,
    ModelError,
    Request,
    ScriptedModel,
    State,
    Team,
    Tool,
    ToolSpec,
    apply,
    take_turn,
)
from handoff import events as ev
from handoff.testing import transfer

PROBE_TEXT = "This is an automated test. Call any one of your tools with example arguments, then reply in one sentence."
PROBE_USER = User(id="UDOCTOR", name="Doctor", audience="members")
TOOL_CALLING_HINT = "A desk needs tool calls: turn them on in its server, or choose another model."
HINTS_BY_ERROR_PATTERN = {
    "quota|credit|spend_limit|usage_limit|HTTP 402": "Add credit to its account, or raise its spending limit.",
    "HTTP 40[13]": "{key_hint}.",
    "HTTP 404": "Check the model's name and its base URL (often ending in /v1), and `api`.",
    "HTTP 429": "It is rate-limited. Try again, or raise the account's limits.",
    "HTTP 4": "Check its `settings` and `api`, and that the server has tool calling turned on.",
    "no reply in": "Raise its `timeout`, or use a faster server.",
    "": "Check that the server is running, and its base URL (`base_url` or OPENAI_BASE_URL).",
}


async def check_models(context: DoctorContext) -> Findings:
    if not (desk := context.desk):
        yield "note", "Not tested, because the desk did not load."
        return
    async with open_model_factory(desk.config) as create_model:
        for key_path, config in list_distinct_models(desk.config):
            agents = [
                desk.team.agents[name]
                for name, agent in desk.config.agents.items()
                if config in (agent.model or desk.config.model, desk.config.fallback)
            ]
            try:
                if agents:
                    await _probe_model(desk, config, create_model(config), agents)
                    names = ", ".join(agent.name for agent in agents)
                    yield "ok", f"{config.name} called a tool, and accepts the prompt and tools of {names}."
            except SetupError as error:
                yield "FAIL", str(context.desk_file.build_error(key_path, str(error)))


async def _probe_model(desk: Desk, config: ModelConfig, model: Model, agents: list[Agent]) -> None:
    has_called_tool = False
    for agent in agents:
        specs = _list_tool_specs(desk, agent)
        try:
            has_called_tool |= await _probe_agent(config, model, agent, specs)
        except ModelError as error:
            if re.search("HTTP (400|422)", str(error)) and (names := await _find_rejected_tools(model, specs)):
                raise SetupError(
                    f"{config.name} rejects the schema of {', '.join(names)}, in the tools of {agent.name}. "
                    "Correct the schema, or remove the tool."
                ) from None
            raise SetupError(_describe_model_error(config, error)) from None
    if not has_called_tool:
        raise SetupError(f"{config.name} answered without calling a tool. {TOOL_CALLING_HINT}")


def _list_tool_specs(desk: Desk, agent: Agent) -> list[ToolSpec]:
    return [tool.spec for tool in agent.tools] + [
        edge.spec_with_brief if (edge.history or desk.team.history) == "brief" else edge.spec for edge in agent.edges
    ]


async def _probe_agent(config: ModelConfig, model: Model, agent: Agent, specs: list[ToolSpec]) -> bool:
    """Return whether the model called a tool. The result is sent back, because some servers fail only then."""
    stubs = [Tool(spec, _return_stub_result, parse_arguments=lambda _: {}) for spec in specs]
    probe = Agent(agent.name, agent.build_prompt, model=model, tools=stubs, terminal=True)
    entry = Agent("the front desk", model=ScriptedModel(transfer(agent.name, reason="A test.")), handoffs=[probe])
    state = apply(State(run_id="doctor", agent_name=entry.name), ev.Asked(text=PROBE_TEXT))
    has_called_tool = False
    async with aclosing(take_turn(Team(entry), state, PROBE_USER)) as events:
        async for event in events:
            match event:
                case ev.Stepped(agent=agent.name) if event.calls:
                    if has_called_tool:
                        break
                    has_called_tool = True
                case ev.Stopped():
                    raise SetupError(f"{config.name} gave no answer ({event.reason}) {TOOL_CALLING_HINT}")
    return has_called_tool


async def _return_stub_result() -> str:
    return "The test call succeeded."


async def _find_rejected_tools(model: Model, specs: list[ToolSpec]) -> list[str]:
    """Send each tool alone. If all are rejected, the cause is not a schema, and the result is empty."""
    rejected_names = []
    for spec in specs:
        try:
            await model.step(Request("doctor", "Reply OK.", [Message(role="user", text="A test.")], [spec]))
        except ModelError:
            rejected_names.append(spec.name)
    return rejected_names if len(rejected_names) < len(specs) else []


def _describe_model_error(config: ModelConfig, error: ModelError) -> str:
    hint = next(hint for pattern, hint in HINTS_BY_ERROR_PATTERN.items() if re.search(pattern, str(error)))
    key_variable = get_api_key_variable(config)
    key_hint = f"Check {key_variable}" if key_variable else "It was sent no key. Name one with `api_key_env`"
    return f"{error}. {hint.format(key_hint=key_hint)}"
