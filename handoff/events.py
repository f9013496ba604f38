"""The events of a run. They hold only names and values, so a log of them serializes to JSON."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from pydantic import Field

from handoff.fields import FreeText, Identifier, UserId
from handoff.messages import Call, File, FrozenModel, Message, ProviderData, Retrieval

History = Literal["full", "brief", "nested"]


class Asked(FrozenModel):
    """A requester's message. It opens a turn, or joins the open one."""

    kind: Literal["asked"] = "asked"
    text: FreeText
    id: Identifier = ""
    files: tuple[File, ...] = ()


class Noted(FrozenModel):
    """A message that opens no turn. With `role="staff"` it reaches every agent, whatever the `history` mode."""

    kind: Literal["noted"] = "noted"
    text: FreeText
    role: Literal["staff", "note"] = "note"
    id: Identifier = ""
    files: tuple[File, ...] = ()


class Edited(FrozenModel):
    kind: Literal["edited"] = "edited"
    id: Identifier
    text: FreeText | None  # None deletes the message.


class Resumed(FrozenModel):
    """Opens a new turn without adding a message."""

    kind: Literal["resumed"] = "resumed"


class Trimmed(FrozenModel):
    kind: Literal["trimmed"] = "trimmed"
    count: int  # The number of oldest messages that are removed from the history.
    max_result_length: int | None = None  # If set, tool results are truncated to this length and `count` is 0.


class Admitted(FrozenModel):
    """An agent's input guards accepted its new messages. `recalled` is the result of its `recall` function."""

    kind: Literal["admitted"] = "admitted"
    agent: Identifier
    recalled: FreeText = ""
    retrieval: Retrieval | None = None


class Stepped(FrozenModel):
    """One model call."""

    kind: Literal["stepped"] = "stepped"
    agent: Identifier
    text: FreeText = ""  # Text that came with tool calls. It is logged, but is not an answer.
    calls: tuple[Call, ...] = ()
    provider_data: ProviderData | None = Field(default=None, alias="echo")
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    model: Identifier = ""  # The name of the model that replied, if it reports one.
    cached_input_tokens: int = 0  # The part of `input_tokens` that was read from the provider's cache.


class Corrected(FrozenModel):
    """A reply was returned to its agent: it was unusable, failed its review, or did not match `output_type`."""

    kind: Literal["corrected"] = "corrected"
    agent: Identifier
    fault: Literal["unusable", "review", "output"]
    advice: FreeText


class ApprovalAsked(FrozenModel):
    kind: Literal["approval_asked"] = "approval_asked"
    call: Call
    # The references (user ids, group ids or emails) that the tool's `approval` function returned.
    # None for `approval=True`. Empty if the function raised or returned none.
    approvers: tuple[UserId, ...] | None = None


class Decided(FrozenModel):
    kind: Literal["decided"] = "decided"
    approved: bool
    by: UserId = ""
    own_request: bool = False
    reason: FreeText = ""  # The reason for a denial. The agent reads it in the call's result.


class ToolStarted(FrozenModel):
    kind: Literal["tool_started"] = "tool_started"
    call_id: Identifier
    name: Identifier
    call_key: Identifier = ""  # `Context.call_key`, stored so that a retry gets the same value.
    handoff_target: Identifier = ""  # Set if what starts is the `on_handoff` callback of a transfer to this agent.


class ToolReturned(FrozenModel):
    kind: Literal["tool_returned"] = "tool_returned"
    agent: Identifier
    call_id: Identifier
    name: Identifier
    output: FreeText
    failed: bool = False
    is_internal: bool = Field(default=False, alias="aside")
    handoff_target: Identifier = ""  # Set if an `on_handoff` callback returned. The transfer or its refusal follows.
    # The results of the read-only calls that ran concurrently with this one. Each follows as its own event.
    concurrent_results: "tuple[ToolReturned, ...]" = ()
    retrieval: Retrieval | None = None


class Brief(FrozenModel):
    summary: FreeText = ""
    artifact_ids: tuple[FreeText, ...] = ()
    policy_quotes: tuple[FreeText, ...] = ()


class Transferred(FrozenModel):
    kind: Literal["transferred"] = "transferred"
    from_agent: Identifier
    to_agent: Identifier
    reason: FreeText = ""
    depth: int = 0
    by: Literal["model", "router", "wrong_team", "application"] = "model"
    reentry: bool = False  # `to_agent` handled an earlier turn of this run.
    call_id: Identifier = ""
    history: History = "full"
    brief: Brief = Field(default_factory=Brief)  # Complete, even if a filter shortened the copy in `note`.
    note: FreeText = ""  # Added to the history for `to_agent` only.
    # Replaces the history, if a filter changed it.
    filtered_history: tuple[Message, ...] | None = Field(default=None, alias="kept")
    is_filtered: bool = False  # A filter ran. Out-of-scope messages, which it could not read, are not transferred.


class Refused(FrozenModel):
    kind: Literal["refused"] = "refused"
    from_agent: Identifier
    to_agent: Identifier
    rule: Identifier
    advice: FreeText
    reason: FreeText = ""
    call_id: Identifier = ""


class Answered(FrozenModel):
    kind: Literal["answered"] = "answered"
    agent: Identifier
    text: FreeText
    refusal: FreeText | None = None  # The model's reason for refusing the request.
    provider_data: ProviderData | None = Field(default=None, alias="echo")


class Stopped(FrozenModel):
    """The turn ended without an answer."""

    kind: Literal["stopped"] = "stopped"
    code: Identifier
    reason: FreeText = ""
    draft: FreeText = ""
    guard_code: Identifier = ""  # The `code` of the GuardViolation that stopped the turn.
    # Codes that a final tool passes to the application, such as a priority. Free text belongs in `reason`.
    attributes: dict[Identifier, Identifier] = Field(default_factory=dict)


class Delegated(FrozenModel):
    """An event of a delegate or a reviewer. It changes only the step count of the caller's state."""

    kind: Literal["delegated"] = "delegated"
    event: "Event"


class TextDelta(FrozenModel):
    """Part of a reply's text, from `run_stream`. It changes no state and is not stored, so it is not an `Event`."""

    kind: Literal["text_delta"] = "text_delta"
    agent: str
    text: str


AnyEvent = (
    Asked
    | Noted
    | Edited
    | Resumed
    | Trimmed
    | Admitted
    | Stepped
    | Corrected
    | ApprovalAsked
    | Decided
    | ToolStarted
    | ToolReturned
    | Transferred
    | Refused
    | Answered
    | Stopped
    | Delegated
)
Event = Annotated[AnyEvent, Field(discriminator="kind")]
Events = AsyncIterator[Event]
StreamEvents = AsyncIterator[Event | TextDelta]


def unwrap_delegated_event(event: Event) -> Event:
    return unwrap_delegated_event(event.event) if isinstance(event, Delegated) else event
