"""The state of a run, which `reducer.apply` derives from its events."""

from pydantic import Field

from handoff import events as ev
from handoff.fields import FreeText, Identifier, UserId
from handoff.messages import Call, FrozenModel, Message, pair_tool_results

RESULT_OUT_OF_SCOPE = "This call was handled, but its result is not available in this scope. Do not repeat it."


class Turn(FrozenModel):
    is_open: bool = Field(default=False, alias="open")
    user_texts: tuple[FreeText, ...] = Field(default=(), alias="asked")
    path: tuple[Identifier, ...] = ()
    depth: int = 0
    step_count: int = Field(default=0, alias="steps")
    refusal_count: int = Field(default=0, alias="refusals")
    correction_reasons: tuple[Identifier, ...] = Field(default=(), alias="faults")
    is_first_recipient: bool = Field(default=True, alias="first_to_see")
    sent_back_by: Identifier | None = None  # The agent that called wrong_team.
    pending_calls: tuple[Call, ...] = Field(default=(), alias="pending")
    running_call_id: Identifier | None = Field(default=None, alias="running")
    pending_approval: Call | None = Field(default=None, alias="held")
    approvers: tuple[UserId, ...] | None = None  # `ApprovalAsked.approvers` of `pending_approval`.
    approved_call_id: Identifier | None = Field(default=None, alias="approved")
    approved_by: UserId = ""  # Who approved `approved_call_id`.
    call_scope: Identifier = ""  # `State.scope` when the latest call started.
    call_key: Identifier = ""  # Of the running call.
    user_message_ids: tuple[Identifier, ...] = Field(default=(), alias="asked_ids")  # One for each of `user_texts`.
    # The latest event of the current transfer's `on_handoff` callback.
    handoff_callback_event: ev.ToolStarted | ev.ToolReturned | None = Field(default=None, alias="callback")
    concurrent_results: tuple[ev.ToolReturned, ...] = ()  # Of pending read-only calls that have already run.

    @property
    def question(self) -> str:
        return "\n".join(self.user_texts)


class State(FrozenModel):
    run_id: Identifier
    agent_name: Identifier
    history: tuple[Message, ...] = ()  # Each agent reads the messages whose `visible_to` names it.
    turn: Turn = Field(default_factory=Turn)
    last_transfer_question: FreeText = Field(default="", alias="transferred_for")  # For the same-question rule.
    past_agents: tuple[Identifier, ...] = ()
    call_count: int = Field(default=0, alias="calls_made")
    scope: Identifier = ""  # Set by the application. Tool calls, tool results and internal notes are stamped with it.

    def is_in_scope(self, message: Message) -> bool:
        return message.scope in ("", self.scope)

    @property
    def scoped_history(self) -> list[Message]:
        """The history without the messages of other scopes. A call keeps a placeholder for a hidden result."""
        if {message.scope for message in self.history} <= {"", self.scope}:
            return list(self.history)
        messages = []
        call_ids: set[str] = set()
        for message in self.history:
            if self.is_in_scope(message):
                messages.append(message)
                call_ids.update(call.id for call in message.calls)
            elif message.role == "tool" and message.id in call_ids:
                messages.append(
                    message.but(text=RESULT_OUT_OF_SCOPE, scope=self.scope, is_internal=True, retrieval=None)
                )
        return messages

    @property
    def handoff_depth(self) -> int:
        return self.turn.depth

    @property
    def path(self) -> list[str]:
        return list(self.turn.path)

    @property
    def unguarded_messages(self) -> list[Message]:
        """The messages that the current agent's input guards have not checked yet."""
        return [
            message
            for message in self.history
            if self.agent_name in message.pending_guard_agents and self.is_in_scope(message)
        ]

    def get_visible_messages(self) -> list[Message]:
        """The messages of the current agent's next model request."""
        agent_name = self.agent_name
        return pair_tool_results([message for message in self.scoped_history if agent_name in message.visible_to])
