"""The desk's events. Together with the library's, they are the stored format: aliases keep the stored field names."""

from typing import Annotated, Literal, Self

from pydantic import Field

from bot.desk.config.queues import Priority, SlaTarget
from bot.desk.users import User
from bot.runs.inbox import ChannelKind, SharedContent
from bot.runs.outbox import OutboxItem
from bot.runs.ownership import Transition
from bot.runs.ticket_events import TicketEvent
from handoff.events import AnyEvent, Noted, Stepped
from handoff.fields import FreeText, Identifier, UserId
from handoff.messages import File, FrozenModel

# Notes that only agents read. Code recognizes them by `id`.
REPLY_UNSENT_NOTE = Noted(text="Your last reply was not sent to the requester.", role="staff", id="unsent")
HANDED_BACK_NOTE = Noted(
    text="Staff have seen all of the above and handed the thread back. Answer what is still open, if you can.",
    role="staff",
    id="handed_back",
)

CONTINUED_IN_DM_CODE = "CONTINUED_IN_DM"  # The stop code of a channel turn that a private queue took to a DM.

AuthorRole = Literal["asker", "staff", "colleague"]  # Only a message from an asker is owed a reply.
EscalationCause = Literal[
    "escalated",
    "asked",
    "promised",
    "declined",
    "transfer_refused",
    "dead_end",
    "guard",
    "outcome_unknown",
    "outage",
    "failing",
    "undeliverable",
    "audience",
    "paused",
    "approval",
    "suggestion",
    "claimed",
    "lapsed",
    "holder_left",
    "recovered",
    "moved",
    "no_approver",
    "approval_timeout",
]


class RunOpened(FrozenModel):
    kind: Literal["opened"] = "opened"
    requester: User
    ts: Identifier
    channel_kind: ChannelKind = Field(alias="place")
    is_private: bool = Field(alias="private")
    agent: Identifier
    is_continuation: bool = False  # It continues a request that another run has already counted.


class MessageReceived(FrozenModel):
    kind: Literal["heard"] = "heard"
    role: AuthorRole
    author: User = Field(alias="person")
    text: FreeText
    ts: Identifier = ""  # Empty for a reply that was sent through a form.
    thread_ts: Identifier = Field(default="", alias="thread")
    files: tuple[File, ...] = ()
    is_shared_channel: bool = False
    is_deferred: bool = False  # A colleague's message during a turn joins the conversation when that turn ends.


class PersonRequested(FrozenModel):
    """The requester pressed Talk to a person while staff already had the run."""

    kind: Literal["person_requested"] = "person_requested"


class StepDiscarded(FrozenModel):
    """A model call was cancelled, or its reply was not used."""

    kind: Literal["step_discarded"] = "step_discarded"
    agent: Identifier
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    model: Identifier = ""

    @classmethod
    def from_step(cls, step: Stepped) -> Self:
        return cls(
            agent=step.agent,
            input_tokens=step.input_tokens,
            output_tokens=step.output_tokens,
            cached_input_tokens=step.cached_input_tokens,
            model=step.model,
        )


class OwnerChanged(FrozenModel):
    kind: Literal["moved"] = "moved"
    transition: Transition = Field(alias="move")
    actor_id: UserId = Field(default="", alias="by")  # Empty if the desk made the transition itself.
    assignee_id: UserId = Field(default="", alias="holder")


class CardRaised(FrozenModel):
    """Opens a card, or gives the open card a new cause."""

    kind: Literal["carded"] = "carded"
    cause: EscalationCause
    reason: FreeText = ""
    draft: FreeText = ""


class CardDeleted(FrozenModel):
    """The card's Slack message no longer exists."""

    kind: Literal["card_lost"] = "card_lost"


class AgentAssigned(FrozenModel):
    """A user chose the agent. The transfer happens when the next turn starts."""

    kind: Literal["assigned"] = "assigned"
    agent: Identifier
    actor_id: UserId = Field(alias="by")
    misrouted_text: FreeText | None = Field(default=None, alias="corrects")  # Set by Wrong team only.
    # Set if a later request has since moved the run: the team that got the misrouted text. The run keeps its agent.
    former_team: Identifier = ""
    is_undo: bool = False  # Wrong team named the original team, which cancels every correction of the text.


class AnswerRated(FrozenModel):
    kind: Literal["rated"] = "rated"
    answer_number: int = Field(alias="answer")
    is_helpful: bool = Field(alias="helped")


class ReminderSent(FrozenModel):
    kind: Literal["reminded"] = "reminded"
    is_overdue: bool = False  # In a queue with no SLA, a reminder makes the run overdue.


class QueueChanged(FrozenModel):
    """Closes the open card if the queue differs, and ends any withholding of the run's text."""

    kind: Literal["queue_changed"] = "queue_changed"
    queue_name: Identifier
    is_private: bool
    actor_id: UserId = ""  # Empty if the run follows its agent.
    shared_content: SharedContent = "request"


class TextWithheld(FrozenModel):
    """Staff get a card for a DM that no team has yet. They see no text until the requester chooses a queue."""

    kind: Literal["text_withheld"] = "text_withheld"


class PriorityChanged(FrozenModel):
    kind: Literal["priority_changed"] = "priority_changed"
    priority: Priority
    actor_id: UserId = ""  # Empty if the agent set it.


class MemberSelected(FrozenModel):
    kind: Literal["member_selected"] = "member_selected"
    user_id: UserId


class Snoozed(FrozenModel):
    """Suspends reminders until the time `until`, or until the requester writes."""

    kind: Literal["snoozed"] = "snoozed"
    until: float | None
    actor_id: UserId


class SnoozeEnded(FrozenModel):
    kind: Literal["snooze_ended"] = "snooze_ended"


class SlaAlerted(FrozenModel):
    kind: Literal["sla_alerted"] = "sla_alerted"
    target: SlaTarget
    is_breach: bool  # False for the warning that precedes a breach.


class ApproversFound(FrozenModel):
    kind: Literal["approvers_found"] = "approvers_found"
    call_id: Identifier
    user_ids: tuple[UserId, ...]


class ApprovalMessagePosted(FrozenModel):
    kind: Literal["approval_message_posted"] = "approval_message_posted"
    call_id: Identifier
    channel_id: Identifier
    ts: Identifier


class ModelRetried(FrozenModel):
    """A model call was retried during an outage, and failed again."""

    kind: Literal["retried"] = "retried"


class AnswerRecovered(FrozenModel):
    """The Slack thread shows an AI answer that the log lacks, because Redis lost writes."""

    kind: Literal["answer_recovered"] = "answer_recovered"
    text: FreeText
    ts: Identifier


class RunIdled(FrozenModel):
    kind: Literal["went_quiet"] = "went_quiet"


class OutboxItemQueued(FrozenModel):
    kind: Literal["queued"] = "queued"
    item: OutboxItem = Field(alias="post")


class OutboxItemSent(FrozenModel):
    kind: Literal["sent"] = "sent"
    item_id: Identifier = Field(alias="post_id")
    ts: Identifier = ""


class OutboxItemDropped(FrozenModel):
    kind: Literal["dropped"] = "dropped"
    item_id: Identifier = Field(alias="post_id")
    reason: Identifier = Field(alias="why")


DeskEvent = (
    RunOpened
    | MessageReceived
    | PersonRequested
    | StepDiscarded
    | OwnerChanged
    | CardRaised
    | CardDeleted
    | AgentAssigned
    | AnswerRated
    | ReminderSent
    | QueueChanged
    | TextWithheld
    | PriorityChanged
    | MemberSelected
    | Snoozed
    | SnoozeEnded
    | SlaAlerted
    | ApproversFound
    | ApprovalMessagePosted
    | ModelRetried
    | AnswerRecovered
    | RunIdled
    | TicketEvent
    | OutboxItemQueued
    | OutboxItemSent
    | OutboxItemDropped
)
Event = Annotated[DeskEvent | AnyEvent, Field(discriminator="kind")]


class LogEntry(FrozenModel):
    timestamp: float = Field(alias="at")
    event: Event
