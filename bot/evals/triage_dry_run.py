"""The real triage prompt and model, with none of the desk's own code run: no tool, guard or callback."""

from dataclasses import replace

from bot.desk import builtin_tools
from bot.desk.build import BOOLEAN_LITERALS
from bot.desk.desk import Desk, get_agent_audiences
from bot.desk.users import User
from bot.errors import SetupError
from handoff import Handoff, ModelError, State, Tool, apply, take_turn
from handoff.events import Asked, Stepped

MAX_STEPS = 5
UNSTUBBED_TOOL_NAMES = builtin_tools.BUILTIN_TOOL_NAMES | {"search_knowledge"}


class TriageDryRun:
    def __init__(self, desk: Desk) -> None:
        """Modifies `desk`: the start agent loses its guards and reviewer, and its tools become stubs."""
        self._team = desk.team
        start = desk.team.start
        self._team.router, self._team.max_steps = None, MAX_STEPS
        start.input_guards, start.output_guards, start.reviewer = (), (), None
        start.tools = [tool if tool.spec.name in UNSTUBBED_TOOL_NAMES else _stub_tool(tool) for tool in start.tools]
        for edge, config in zip(start.edges, desk.config.agents[start.name].handoffs, strict=True):
            edge.enabled = BOOLEAN_LITERALS.get(str(config.enabled).lower(), True)
        self._edges = {edge.tool_name: edge for edge in start.edges if edge.enabled}
        self._requester = User(id="UEVAL", name="Eval", audience=get_agent_audiences(desk.config, start.name)[0])

    async def predict_handoff(self, text: str) -> Handoff | None:
        """The handoff that triage calls, if any. The turn is abandoned before the transfer is attempted."""
        state = apply(State(run_id="eval", agent_name=self._team.start.name), Asked(text=text))
        try:
            async for event in take_turn(self._team, state, self._requester):
                for call in event.calls if isinstance(event, Stepped) else ():
                    if call.name in self._edges:
                        return self._edges[call.name]
        except ModelError as error:
            raise SetupError(f"Triage's model failed: {error} `switchboard doctor` names the fix.") from None
        return None


def _stub_tool(tool: Tool) -> Tool:
    return replace(tool, function=_return_stub_result, approval=False, final=False, enabled=True, delegate=None)


async def _return_stub_result(**arguments: object) -> str:
    return "This tool is not available now. Decide without it."
