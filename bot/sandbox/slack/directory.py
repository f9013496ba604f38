"""Users and channels, and the defaults of every fake workspace."""

from dataclasses import dataclass, field

from bot.sandbox.loopback import Json

TEAM_ID = "T0SANDBOX"
EXTERNAL_TEAM_ID = "T0PARTNER"
APP_ID = "A0SWITCHBOARD"
BOT_ID = "B0SWITCHBOARD"

REQUESTER_USER_ID = "U0REQUESTER"
COLLEAGUE_USER_ID = "U0COLLEAGUE"
STAFF_USER_ID = "U0STAFFA"
SECOND_STAFF_USER_ID = "U0STAFFB"
OPERATOR_USER_ID = "U0OPERATOR"
GUEST_USER_ID = "U0VISITOR"
EXTERNAL_USER_ID = "U0OUTSIDER"
BOT_USER_ID = "U0SWITCHBOARD"

HELP_CHANNEL_ID = "C0HELPDESK"
SUPPORT_CHANNEL_ID = "C0SUPPORT"
DASHBOARD_CHANNEL_ID = "C0ROUTING"
GENERAL_CHANNEL_ID = "C0GENERAL"


@dataclass(frozen=True)
class User:
    id: str
    name: str
    guest: bool = False
    team: str = TEAM_ID
    is_bot: bool = False

    @property
    def handle(self) -> str:
        return self.name.lower().replace(" ", ".")

    @property
    def email(self) -> str:
        return f"{self.handle}@example.com"


@dataclass
class Channel:
    id: str
    name: str
    members: set[str]
    kind: str = "channel"  # Slack's `channel_type`: channel, group (a private channel), im or mpim (a group DM)
    shared: bool = False
    pending_shared: bool = False  # Another organisation is invited and has not accepted yet.
    archived: bool = False
    messages: dict[str, Json] = field(default_factory=dict)
    # Both hold `ts` values, oldest first, so that a page of history is a slice.
    top_level: list[str] = field(default_factory=list)
    threads: dict[str, list[str]] = field(default_factory=dict)

    @property
    def scope_prefix(self) -> str:
        return {"channel": "channels", "group": "groups"}.get(self.kind, self.kind)


def create_default_users() -> list[User]:
    return [
        User(REQUESTER_USER_ID, "Requester"),
        User(COLLEAGUE_USER_ID, "Colleague"),
        User(STAFF_USER_ID, "Staff A"),
        User(SECOND_STAFF_USER_ID, "Staff B"),
        User(OPERATOR_USER_ID, "Ops"),
        User(GUEST_USER_ID, "Guest", guest=True),
        User(EXTERNAL_USER_ID, "Outsider", team=EXTERNAL_TEAM_ID),
        User(BOT_USER_ID, "Switchboard", is_bot=True),
    ]


def create_default_channels() -> list[Channel]:
    employees = {REQUESTER_USER_ID, COLLEAGUE_USER_ID, STAFF_USER_ID, SECOND_STAFF_USER_ID, OPERATOR_USER_ID}
    return [
        Channel(HELP_CHANNEL_ID, "help", {*employees, GUEST_USER_ID, BOT_USER_ID}),
        Channel(SUPPORT_CHANNEL_ID, "support", {STAFF_USER_ID, SECOND_STAFF_USER_ID, BOT_USER_ID}, "group"),
        Channel(DASHBOARD_CHANNEL_ID, "routing", {OPERATOR_USER_ID, STAFF_USER_ID, BOT_USER_ID}, "group"),
        Channel(GENERAL_CHANNEL_ID, "general", {*employees, BOT_USER_ID}),
    ]
