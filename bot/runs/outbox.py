"""Outbox items: the side effects that a run has committed to. Items of one partition are sent in order."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from bot.desk.config.models import WebhookEvent
from bot.desk.config.queues import Priority
from bot.desk.users import User
from bot.runs.ownership import Owner
from handoff.fields import FreeText, Identifier, UserId, UserName
from handoff.messages import File, FrozenModel, Source

PageNoticeKey = Literal["person_called", "person_called_outage", "approval_requested", "nobody_reached", "choose_queue"]
ClosingNoticeKey = Literal["handed_back", "closed", "closed_unapproved", "closed_silent"]
StatusNoticeKey = Literal["continued_in_dm", "approver_asked", "approver_updated", "nudge"]
ApprovalOutcome = Literal["pending", "approved", "denied", "withdrawn"]


class BaseOutboxItem(FrozenModel):
    partition: ClassVar[str]
    delay_seconds: ClassVar[float] = 0
    id: Identifier = ""  # Sent with the item, so that a transport can search for it after an unknown outcome.
    queued_at: float = Field(default=0, alias="at")


class BotMessage(BaseOutboxItem):
    """A message from the bot to the requester. It is dropped if the run's `ownership_epoch` has changed since."""

    partition = "thread"
    ownership_epoch: int = Field(default=0, alias="silences")


class Answer(BotMessage):
    kind: Literal["answer"] = "answer"
    agent: Identifier
    text: FreeText
    covered_message_count: int = Field(alias="covers")  # How many of the requester's messages it answers.
    is_last_part: bool = Field(default=True, alias="last_part")
    sources: tuple[Identifier, ...] = ()
    citations: tuple[Source, ...] = ()  # `sources` with their titles and URLs. Empty in format 1.
    reviewer_name: UserName = Field(default="", alias="checked_by")
    audience: Identifier = "external"  # The audience that it was written for.


class Notice(BotMessage):
    kind: Literal["notice"] = "notice"
    phrase_key: PageNoticeKey | ClosingNoticeKey | StatusNoticeKey = Field(alias="phrase")


class StaffReply(BaseOutboxItem):
    partition = "thread"
    kind: Literal["staff_reply"] = "staff_reply"
    author_name: UserName = Field(alias="name")
    text: FreeText
    is_plain_text: bool = False  # Otherwise it is Markdown.


class StaffFile(BaseOutboxItem):
    partition = "thread"
    kind: Literal["staff_file"] = "staff_file"
    file: File


class EphemeralMessage(BaseOutboxItem):
    partition = "ephemeral"
    kind: Literal["whisper"] = "whisper"
    channel_id: Identifier = Field(alias="channel")
    user_id: UserId = Field(alias="user")
    phrase_key: Identifier = Field(alias="phrase")
    assignee_id: UserId = Field(default="", alias="holder")
    splittable_ts: Identifier = ""  # If set, offer to make this message a request of its own.


class Reaction(BaseOutboxItem):
    partition = "reaction"
    kind: Literal["reaction"] = "reaction"
    ts: Identifier
    emoji: Literal["eyes", "white_check_mark", "thumbsup"]
    is_removal: bool = Field(default=False, alias="remove")


class Page(BaseOutboxItem):
    """Posts the card or, if it is already posted, a message that links to it: Slack notifies nobody of an edit."""

    partition = "page"
    kind: Literal["page"] = "page"
    card_number: int = Field(alias="card")
    mentions: tuple[UserId, ...] = Field(default=(), alias="ping")
    phrase_key: Identifier = Field(default="paged_again", alias="phrase")
    expected_owner: Owner = Field(alias="owner")  # With any other owner, the page mentions nobody.
    # Of all the runs that send a page with this key, only the first mentions anyone.
    deduplication_key: Identifier = Field(default="", alias="once")


class MemberSelection(BaseOutboxItem):
    """Picks the queue's next available member, and results in MemberSelected. The page behind it mentions them."""

    partition = "page"
    kind: Literal["member_selection"] = "member_selection"
    queue_name: Identifier


class CardUpdate(BaseOutboxItem):
    """The card is rendered when this is sent, so one update covers any number of changes."""

    partition = "update"
    kind: Literal["card_update"] = "card_update"
    card_number: int = Field(alias="card")


class CardNote(BaseOutboxItem):
    partition = "note"
    kind: Literal["card_note"] = "card_note"
    card_number: int = Field(alias="card")
    heading: FreeText
    text: FreeText = ""


class CardFile(BaseOutboxItem):
    partition = "file"  # A download that keeps failing must not block the notes.
    kind: Literal["card_file"] = "card_file"
    card_number: int = Field(alias="card")
    file: File


class ApproverLookup(BaseOutboxItem):
    """Resolves member ids, user group ids and emails to users, and results in ApproversFound."""

    partition = "approver_lookup"
    kind: Literal["approver_lookup"] = "approver_lookup"
    call_id: Identifier
    references: tuple[FreeText, ...]


class ApprovalRequest(BaseOutboxItem):
    """A DM to one approver. It results in ApprovalMessagePosted."""

    partition = "approval"
    kind: Literal["approval_request"] = "approval_request"
    call_id: Identifier
    user_id: UserId


class ApprovalUpdate(BaseOutboxItem):
    partition = "approval_update"
    kind: Literal["approval_update"] = "approval_update"
    call_id: Identifier
    tool_name: Identifier
    channel_id: Identifier
    ts: Identifier
    outcome: ApprovalOutcome
    decided_by: UserId = ""


class RunFork(BaseOutboxItem):
    """Opens another run in the requester's DM, by putting a ForkedRequest in its inbox."""

    partition = "fork"
    kind: Literal["run_fork"] = "run_fork"
    requester: User
    text: FreeText
    files: tuple[File, ...] = ()
    root_ts: Identifier = ""  # The requester's own DM message. If empty, the bot posts the root message.
    covered_message_count: int = 0  # How many of this run's messages the new run takes over.
    agent: Identifier = ""  # Defaults to the start agent.
    queue_name: Identifier = ""
    priority: Priority = "normal"
    page_reason: FreeText | None = None  # If set, the new run pages `queue_name` instead of starting a turn.


class DuplicateCheck(BaseOutboxItem):
    """Deletes late copies of a message that was retried: Slack may still process an attempt that timed out."""

    partition, delay_seconds = "duplicate_check", 60
    kind: Literal["recheck"] = "recheck"
    channel_id: Identifier = Field(alias="channel")
    thread_ts: Identifier | None = Field(alias="thread")
    item_id: Identifier = Field(alias="post_id")
    posted_after: float = Field(alias="after")
    original_ts: Identifier = Field(alias="kept")


class Webhook(BaseOutboxItem):
    kind: Literal["webhook"] = "webhook"
    webhook_index: int = Field(alias="target")  # Identifies the endpoint only in format 1, which has no `url_digest`.
    url_digest: Identifier = ""  # The URL itself may hold a secret.
    event: WebhookEvent
    details: dict[Identifier, FreeText]


class BaseTicketItem(BaseOutboxItem):
    ticket_number: int


class TicketCreation(BaseTicketItem):
    kind: Literal["ticket_creation"] = "ticket_creation"
    tracker_id: Identifier
    queue_name: Identifier
    title: FreeText
    text: FreeText
    priority: Priority
    previous_ticket_id: Identifier = ""  # Set on a follow-up.


class TicketComment(BaseTicketItem):
    kind: Literal["ticket_comment"] = "ticket_comment"
    text: FreeText = ""
    file: File | None = None  # Sent in place of `text`.
    is_internal: bool = False
    is_from_requester: bool = False
    author: User | None = None  # Set on a note that staff wrote, which no other event records.


class TicketStatusUpdate(BaseTicketItem):
    kind: Literal["ticket_status_update"] = "ticket_status_update"
    is_closed: bool


class TicketRead(BaseTicketItem):
    """Fetches the ticket's status and new comments."""

    kind: Literal["ticket_read"] = "ticket_read"


TicketItem = TicketCreation | TicketComment | TicketStatusUpdate | TicketRead
OutboxItem = Annotated[
    Answer
    | Notice
    | StaffReply
    | StaffFile
    | MemberSelection
    | ApproverLookup
    | ApprovalRequest
    | ApprovalUpdate
    | RunFork
    | EphemeralMessage
    | Reaction
    | Page
    | CardUpdate
    | CardNote
    | CardFile
    | DuplicateCheck
    | TicketItem
    | Webhook,
    Field(discriminator="kind"),
]


def get_partition(item: OutboxItem) -> str:
    if isinstance(item, TicketItem):
        return f"ticket {item.ticket_number}"
    return f"webhook {item.url_digest or item.webhook_index}" if isinstance(item, Webhook) else item.partition
