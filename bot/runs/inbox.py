"""Inbox items: the inputs that listeners store for a run."""

from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, TypeAdapter

from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.users import User
from bot.runs.outbox import RunFork
from handoff.fields import FreeText, Identifier, UserId, UserName
from handoff.messages import File, FrozenModel

ChannelKind = Literal["help", "dm", "guest"]  # "guest" is any other channel, where only mentions start a turn.
# What goes with a run that leaves a private queue: the message being answered, all posted messages, or neither.
SharedContent = Literal["request", "conversation", "nothing"]


class InboundMessage(FrozenModel):
    kind: Literal["said"] = "said"
    channel_id: Identifier = Field(alias="channel")
    ts: Identifier
    thread_ts: Identifier = Field(alias="thread")
    channel_kind: ChannelKind = Field(alias="place")
    user_id: UserId = Field(alias="user")
    text: FreeText
    files: tuple[File, ...] = ()
    can_open_run: bool = Field(default=False, alias="addressed")
    mentions_bot: bool = False
    is_shared_channel: bool = False  # Another organization can read the channel.
    bot_name: UserName = ""  # Set if an app or a workflow wrote the message.


class MessageChange(FrozenModel):
    kind: Literal["changed"] = "changed"
    ts: Identifier
    text: FreeText | None  # None if the message was deleted.
    files: tuple[File, ...] = ()


class Action(StrEnum):
    """The values are also the `action_id` of buttons and menus in Slack."""

    TAKE_OVER = "take_over"
    HAND_BACK = "hand_back"
    HAND_TO = "hand_to"
    PASS = "pass"
    RESOLVE = "resolve"
    REPLY = "reply"
    APPROVE = "approve"
    DENY = "deny"
    SEND = "send"
    EDIT = "edit"
    DROP = "drop"
    HELPED = "helped"
    NOT_HELPED = "not_helped"
    PERSON = "person"
    CORRECT = "correct"  # Wrong team, on the dashboard.
    MOVE = "move"
    SNOOZE = "snooze"
    SET_PRIORITY = "set_priority"
    CHOOSE_QUEUE = "choose_queue"
    SPLIT = "split"  # Make a top-level DM a request of its own.
    CREATE_TICKET = "create_ticket"
    LEAVE = "leave"  # The user left the staff channel. It has no control.


REQUESTER_ACTIONS = frozenset({Action.HELPED, Action.NOT_HELPED, Action.PERSON, Action.CHOOSE_QUEUE, Action.SPLIT})


class ControlPayload(FrozenModel):
    """Run state embedded in a Slack button or menu. Handlers compare it with the run to reject stale interactions."""

    run_id: Identifier
    card_number: int = Field(default=0, alias="card")
    revision: int = Field(default=0, alias="serial")  # `Card.revision`, or the answer number on a feedback button.
    assignee_id: UserId = Field(default="", alias="holder")
    message_revision: int | None = None  # None on cards posted in format 1.
    queue_name: Identifier = DEFAULT_QUEUE_NAME  # The listener checks that the user is a member of this queue.
    call_id: Identifier = ""  # Set in an approver's DM.
    channel_id: Identifier = ""  # Set in a form, because Slack omits the channel from its submission.
    message_ts: Identifier = ""  # The message that Action.SPLIT applies to.


class Interaction(FrozenModel):
    """A click or a form submission. The listener has checked that the user may use that card or dashboard."""

    kind: Literal["clicked"] = "clicked"
    action: Action
    user: User = Field(alias="person")
    payload: ControlPayload = Field(alias="drawn")
    channel_id: Identifier = Field(alias="channel")
    selected_value: FreeText = Field(default="", alias="choice")  # The selected option of a menu.
    text: FreeText = ""
    is_only_staff_member: bool = Field(default=False, alias="only_staff_member")
    former_team: Identifier = ""  # See `AgentAssigned`.
    files: tuple[File, ...] = ()  # For Action.REPLY.
    until: float | None = None  # For Action.SNOOZE. None means until the requester writes.
    shared_content: SharedContent = "nothing"  # For Action.MOVE.


class ForkedRequest(FrozenModel):
    """Opens the run that another run's `RunFork` asked for, under the DM message `ts`."""

    kind: Literal["forked_request"] = "forked_request"
    ts: Identifier
    fork: RunFork


class TicketChange(FrozenModel):
    """The run's ticket may have changed in the tracker."""

    kind: Literal["ticket_change"] = "ticket_change"
    tracker_id: Identifier


class StaffNote(FrozenModel):
    """A message under the card of a run that has a ticket."""

    kind: Literal["staff_note"] = "staff_note"
    user: User
    text: FreeText
    queue_name: Identifier


InboxItem = Annotated[
    InboundMessage | MessageChange | Interaction | ForkedRequest | TicketChange | StaffNote, Field(discriminator="kind")
]
INBOX_ITEM_ADAPTER: TypeAdapter[InboxItem] = TypeAdapter(InboxItem)


class EnrichedMessage(NamedTuple):
    """A message whose text includes its files' contents, with its author as Slack describes them."""

    message: InboundMessage
    author: User
    queue_names: frozenset[str] = frozenset()  # The queues that the author is a member of.
