"""The state of a run. `reducers` derives it from the event log, with one reducer for each part."""

from dataclasses import dataclass, field

from bot.desk.config.queues import DEFAULT_QUEUE_NAME, Priority, SlaTarget
from bot.desk.users import Audience, User
from bot.runs.events import EscalationCause
from bot.runs.inbox import ChannelKind
from bot.runs.outbox import OutboxItem, TicketItem
from bot.runs.ownership import Owner
from bot.runs.reporting_state import ReportingState
from bot.runs.ticket_state import TicketingState
from handoff import State
from handoff.events import Decided, Noted, Refused, Transferred


@dataclass(frozen=True, slots=True)
class ThreadState:
    channel_kind: ChannelKind = "guest"
    is_private: bool = True
    root_timestamps: tuple[str, ...] = ()  # The run's top-level messages that still exist. Replies go under the first.
    first_message_ts: str = ""
    last_message_ts: str = "0"
    opened_at: float = 0
    last_activity_at: float = 0
    is_idle: bool = False
    deferred_notes: tuple[Noted, ...] = ()  # Colleagues' messages that join the conversation when the turn ends.
    private_message_ids: tuple[str, ...] = ()  # Messages that the run had each time that it left a private queue.


@dataclass(frozen=True, slots=True)
class Participants:
    requester: User | None = None
    current_author: User | None = None  # Author of the message being answered.
    tool_call_author: User | None = None  # Author of the message that caused the latest tool calls.
    audience: Audience = "external"  # The least trusted audience that will read the next answer.
    participant_ids: tuple[str, ...] = ()
    author_names: tuple[tuple[str, str], ...] = ()  # (ts, name) of each recent message not written by the requester.


@dataclass(frozen=True, slots=True)
class Snooze:
    started_at: float
    until: float | None  # None means until the requester writes.


@dataclass(frozen=True, slots=True)
class OwnershipState:
    owner: Owner = Owner.BOT
    assignee_id: str = ""
    owner_changed_at: float = 0  # When a claim expires, this is when the requester started waiting.
    ownership_epoch: int = 0  # Incremented by each claim and resolution. Bot messages of an older epoch are dropped.
    is_reopened: bool = False  # The open turn reopened a resolved run.
    is_handed_back: bool = False  # Staff started the open turn, not a new message.
    selected_member_id: str = ""  # Named by round robin. The run is still waiting until they take it.
    snooze: Snooze | None = None
    nudged_at: float | None = None  # When the silent requester was asked whether they still need help.


@dataclass(frozen=True, slots=True)
class QueueState:
    name: str = DEFAULT_QUEUE_NAME
    is_private: bool = False
    private_queue_names: tuple[str, ...] = ()  # Every private queue that the run has been in.
    is_chosen: bool = False  # A user chose the queue, rather than the run following its agent.
    is_text_withheld: bool = False
    priority: Priority = "normal"


@dataclass(frozen=True, slots=True)
class SlaState:
    """Reset each time that staff get the run from the bot."""

    intervals: tuple[tuple[float, float], ...] = ()  # The start and end of each past period in which the clock ran.
    running_since: float | None = None
    has_response: bool = False
    warned_targets: tuple[SlaTarget, ...] = ()
    breached_targets: tuple[SlaTarget, ...] = ()


@dataclass(frozen=True, slots=True)
class ApprovalMessage:
    call_id: str
    tool_name: str
    channel_id: str
    ts: str


@dataclass(frozen=True, slots=True)
class ApprovalState:
    """The latest tool call that had named approvers."""

    call_id: str = ""
    tool_name: str = ""
    requested_at: float = 0
    approver_ids: tuple[str, ...] = ()
    is_request_edited: bool = False  # Since the approvers were asked.
    decision: Decided | None = None
    messages: tuple[ApprovalMessage, ...] = ()  # The approvers' DMs that still have buttons, for any call.


@dataclass(frozen=True, slots=True)
class RequestState:
    message_count: int = 0
    answered_count: int = 0
    awaits_person: bool = False  # The requester was promised a reply from staff.
    message_revision: int = 0  # Incremented by each new, edited or deleted message that asks something.
    unanswered_since: float = 0
    latest_message_ts: str = ""
    awaits_clarification: bool = False  # The last answer ended with a question.
    last_rated_answer_number: int = 0
    first_answer_at: float = 0
    first_excerpt: str = ""
    latest_excerpt: str = ""


@dataclass(frozen=True, slots=True)
class RoutingState:
    assigned_agent: str = ""  # Chosen by staff. The transfer happens when the next turn starts.
    agent_path: tuple[str, ...] = ()
    transfer_attempts: tuple[Transferred | Refused, ...] = ()  # Of the open turn, or else the last one.
    brief_summary: str = ""
    tool_result_excerpts: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Card:
    number: int
    cause: EscalationCause
    queue_name: str
    revision: int = 0  # Incremented by each CardRaised event.
    reason: str = ""
    draft: str = ""
    covered_message_count: int = 0  # `message_count` at the last CardRaised event.
    message_revision: int = 0  # `message_revision` at the last CardRaised event.
    copied_ts: str = ""  # Messages up to this ts are already under the card.
    ts: str = ""  # Empty until the card is posted.
    is_open: bool = True


@dataclass(frozen=True, slots=True)
class EscalationState:
    cards: tuple[Card, ...] = ()  # Oldest first. Only the last can be open.
    page_count: int = 0
    last_notice: str = ""  # Phrase key of the last notice since the page.
    reminder_count: int = 0
    last_reminder_at: float = 0  # Or the last change of owner, if that is later.
    is_overdue: bool = False
    model_retry_count: int = 0
    last_model_retry_at: float = 0


@dataclass(frozen=True, slots=True)
class OutboxState:
    pending_items: tuple[OutboxItem, ...] = ()
    announced_agent: str = ""  # The agent that the thread last saw answering.
    progress_reaction_ts: str = ""  # The message that has the progress reaction.


@dataclass(frozen=True, slots=True)
class Run:
    id: str  # `CHANNEL_ID:THREAD_TS`
    conversation: State
    event_count: int = 0
    thread: ThreadState = ThreadState()
    participants: Participants = Participants()
    ownership: OwnershipState = OwnershipState()
    request: RequestState = RequestState()
    routing: RoutingState = RoutingState()
    queue: QueueState = QueueState()
    sla: SlaState = SlaState()
    approval: ApprovalState = ApprovalState()
    reporting: ReportingState = field(default_factory=ReportingState)
    escalation: EscalationState = EscalationState()
    outbox: OutboxState = OutboxState()
    ticketing: TicketingState = field(default_factory=TicketingState)

    @property
    def channel_id(self) -> str:
        return self.id.partition(":")[0]

    @property
    def thread_ts(self) -> str:
        return self.thread.root_timestamps[0] if self.thread.root_timestamps else self.id.partition(":")[2]

    @property
    def is_opened(self) -> bool:
        return self.participants.requester is not None

    @property
    def requester(self) -> User:
        assert self.participants.requester, "The run has no RunOpened event yet."
        return self.participants.requester

    @property
    def acting_user(self) -> User:
        """The user whose permissions apply. Pending tool calls keep their author, whoever has written since."""
        participants = self.participants
        if self.conversation.turn.pending_calls and participants.tool_call_author:
            return participants.tool_call_author
        author = participants.current_author or self.requester
        return author if author.audience == participants.audience else author.but(audience=participants.audience)

    @property
    def next_agent(self) -> str:
        return self.routing.assigned_agent or self.conversation.agent_name

    @property
    def open_card(self) -> Card | None:
        cards = self.escalation.cards
        return cards[-1] if cards and cards[-1].is_open else None

    @property
    def is_reply_owed(self) -> bool:
        """The only definition of a waiting requester. Notices, reminders and retention all depend on it."""
        return self.request.message_count > self.request.answered_count or self.request.awaits_person

    @property
    def is_with_staff(self) -> bool:
        return self.ownership.owner in (Owner.WAITING, Owner.HUMAN)

    @property
    def is_claimed_in_ticket(self) -> bool:
        """Whoever replied in the tracker is not a Slack user, so the run has no assignee."""
        return self.ownership.owner is Owner.HUMAN and not self.ownership.assignee_id

    @property
    def has_approved_call(self) -> bool:
        turn = self.conversation.turn
        return any(call.id == turn.approved_call_id for call in turn.pending_calls)

    @property
    def awaits_approver(self) -> bool:
        call = self.conversation.turn.pending_approval
        return call is not None and call.id == self.approval.call_id

    @property
    def open_sla_targets(self) -> tuple[SlaTarget, ...]:
        if not self.is_with_staff:
            return ()
        return ("resolution",) if self.sla.has_response else ("first_response", "resolution")

    @property
    def is_overdue(self) -> bool:
        is_breached = any(target in self.sla.breached_targets for target in self.open_sla_targets)
        return is_breached or (self.is_with_staff and self.escalation.is_overdue)

    def has_request_message(self, ts: str) -> bool:
        return any(message.id == ts and message.role == "user" for message in self.conversation.history)

    def is_waiting_for(self, *causes: EscalationCause) -> bool:
        card = self.open_card
        return self.ownership.owner is Owner.WAITING and card is not None and card.cause in causes

    def is_requester(self, user_id: str) -> bool:
        """In a thread that a workflow opened, every user counts as the requester."""
        return self.requester.id == user_id or self.requester.is_bot

    def can_use_answer_buttons(self, user_id: str) -> bool:
        return self.is_requester(user_id) or (self.participants.current_author or self.requester).id == user_id

    def find_card(self, card_number: int) -> Card | None:
        return next((card for card in self.escalation.cards if card.number == card_number), None)

    def list_ticket_items(self, ticket_number: int) -> list[TicketItem]:
        items = self.outbox.pending_items
        return [item for item in items if isinstance(item, TicketItem) and item.ticket_number == ticket_number]

    def find_outbox_item(self, item_id: str) -> OutboxItem:
        return next(item for item in self.outbox.pending_items if item.id == item_id)
