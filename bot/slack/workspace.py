"""The bot's identity and the desk's channel ids, fetched and validated once at startup."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from bot.desk.config.models import ChannelsConfig
from bot.desk.config.queues import QueueConfig
from bot.errors import SetupError
from bot.slack.client import Json, SlackClient, SlackError


@dataclass(frozen=True)
class Workspace:
    url: str
    team_id: str
    enterprise_id: str | None
    bot_user_id: str
    bot_id: str
    help_channels: dict[str, bool]  # Whether each help channel is private, by channel id.
    support_channel_id: str
    dashboard_channel_id: str
    channel_ids_by_queue: dict[str, str] = field(default_factory=dict)  # Excludes the default queue.

    @property
    def queue_channel_ids(self) -> tuple[str, ...]:
        """The channel of every queue, starting with the default queue's."""
        return (self.support_channel_id, *self.channel_ids_by_queue.values())

    @property
    def staff_channel_ids(self) -> tuple[str, ...]:
        """The channels whose messages are never requests: the queues' and the dashboard."""
        return (*self.queue_channel_ids, self.dashboard_channel_id)

    def get_queue_channel_id(self, queue_name: str) -> str:
        """Returns the support channel for the default queue, and for a queue that was removed from the desk."""
        return self.channel_ids_by_queue.get(queue_name, self.support_channel_id)

    def build_permalink(self, channel_id: str, ts: str) -> str:
        return f"{self.url.rstrip('/')}/archives/{channel_id}/p{ts.replace('.', '')}"


async def fetch_workspace(
    slack_client: SlackClient, channels_config: ChannelsConfig, queues: Mapping[str, QueueConfig] | None = None
) -> Workspace:
    """Raises one SetupError that lists every misconfigured channel."""
    queue_channels = {name: queue.channel for name, queue in (queues or {}).items()}
    references_by_role = {
        "support": channels_config.support,
        "dashboard": channels_config.dashboard,
        **{f"{name} queue's": reference for name, reference in queue_channels.items()},
    }
    references = list(dict.fromkeys([*channels_config.help, *references_by_role.values()]))
    try:
        identity = await slack_client.call_with_retry("auth.test", timeout_seconds=5)
        channels = await _fetch_joined_channels(slack_client, references)
    except SlackError as error:
        hints = {
            "missing_scope": "The app lacks a scope. Update it from manifest.yml and reinstall it.",
            "no_reply": f"Check the network, and SLACK_API_URL ({slack_client.web_client.base_url}).",
        }
        hint = hints.get(error.code, "Check SLACK_BOT_TOKEN: it is the xoxb- token under OAuth & Permissions.")
        raise SetupError(f"Slack could not be used ({error.code}). {hint}") from None

    help_channels = {
        channels[reference]["id"]: bool(channels[reference].get("is_private"))
        for reference in channels_config.help
        if reference in channels
    }
    errors = [
        f"The bot is in no channel {reference}. Check its name in desk.yml, and type /invite @{identity['user']} there."
        for reference in references
        if reference not in channels
    ]
    errors += _validate_staff_channels(references_by_role, channels, help_channels)
    if errors:
        raise SetupError("\n".join(errors))
    return Workspace(
        url=identity["url"],
        team_id=identity["team_id"],
        enterprise_id=identity.get("enterprise_id"),
        bot_user_id=identity["user_id"],
        bot_id=identity["bot_id"],
        help_channels=help_channels,
        support_channel_id=channels[channels_config.support]["id"],
        dashboard_channel_id=channels[channels_config.dashboard]["id"],
        channel_ids_by_queue={name: channels[reference]["id"] for name, reference in queue_channels.items()},
    )


async def _fetch_joined_channels(slack_client: SlackClient, references: list[str]) -> dict[str, Json]:
    """The conversations.info result for each name or id in `references` that the bot is a member of."""
    joined_channels = slack_client.iterate_results(
        "users.conversations", "channels", types="public_channel,private_channel", exclude_archived=True
    )
    channel_ids = {key: channel["id"] async for channel in joined_channels for key in (channel["id"], channel["name"])}
    channels = {}
    for reference in references:
        name = reference.removeprefix("#")
        if channel_id := channel_ids.get(name) or channel_ids.get(name.lower()):
            response = await slack_client.call_with_retry("conversations.info", channel=channel_id)
            channels[reference] = response["channel"]
    return channels


def _validate_staff_channels(
    references_by_role: dict[str, str], channels: dict[str, Json], help_channels: dict[str, bool]
) -> Iterator[str]:
    """Yield an error message for each way in which a staff channel could be read by the wrong people."""
    roles_by_channel_id: dict[str, str] = {}
    for role, reference in references_by_role.items():
        if not (channel := channels.get(reference)):
            continue
        if not channel.get("is_private"):
            yield f"The {role} channel {reference} is public, and is meant for staff only. Make it private."
        if channel.get("is_ext_shared") or channel.get("is_pending_ext_shared"):
            yield f"The {role} channel {reference} is shared with another organisation. Use one that is not."
        if channel["id"] in help_channels:
            yield f"{reference} is both a help channel and the {role} channel. Use two channels."
        first_role = roles_by_channel_id.setdefault(channel["id"], role)
        if role not in (first_role, "dashboard"):  # Only the support channel may also be the dashboard.
            yield f"{reference} is both the {first_role} channel and the {role} channel. Use two channels."
