"""Adapts a desk and the fake Slack to each other, and defines the starter desk's sample messages."""

from bot.desk.config.models import ChannelsConfig, DeskConfig
from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    FakeSlack,
    Suggestion,
)


def use_sandbox_channels(config: DeskConfig, slack: FakeSlack) -> DeskConfig:
    """Return `config` with the fake Slack's channels, and no webhooks, so that the demo pages no real staff."""
    channels = ChannelsConfig(help=[HELP_CHANNEL_ID], support=SUPPORT_CHANNEL_ID, dashboard=DASHBOARD_CHANNEL_ID)
    queues = {
        name: queue.model_copy(update={"channel": _open_queue_channel(slack, name)})
        for name, queue in config.queues.items()
    }
    slack.page.queue_channel_ids = [queue.channel for queue in queues.values()]
    return config.model_copy(update={"channels": channels, "queues": queues, "webhooks": []})


def _open_queue_channel(slack: FakeSlack, queue_name: str) -> str:
    """Return the id of the queue's channel. The first call creates it, with one staff member."""
    for channel_id in slack.page.queue_channel_ids:
        if slack.channels[channel_id].name == queue_name:
            return channel_id
    staff_id = slack.add_user(f"{queue_name.capitalize()} staff")
    return slack.add_channel(queue_name, [staff_id, BOT_USER_ID], private=True)


def build_starter_suggestions(slack: FakeSlack) -> list[Suggestion]:
    manager_id = slack.add_user("Manager")
    requester_in_help, requester_in_dm, colleague_in_help, colleague_in_dm = (
        (user_id, channel_id)
        for user_id in (REQUESTER_USER_ID, COLLEAGUE_USER_ID)
        for channel_id in (HELP_CHANNEL_ID, slack.open_dm(user_id))
    )
    return [
        Suggestion("See a transfer", *requester_in_help, "I was charged twice for INV-1190.", "#routing shows why."),
        Suggestion("Ask in a DM", *requester_in_dm, "My sync fails with error E42.", "The answer cites its source."),
        Suggestion("Page a person", *requester_in_dm, "I tried that. I want to talk to a person.", "See #support."),
        Suggestion("Take over", STAFF_USER_ID, SUPPORT_CHANNEL_ID, "", "Try Reply, Create ticket and More."),
        Suggestion(
            "Private queue",
            *colleague_in_dm,
            "I want to make a complaint about my manager.",
            "Only the people tab has the card.",
        ),
        Suggestion("Request access", *colleague_in_help, "I need access to Salesforce.", "The manager gets a DM."),
        Suggestion("Approve", manager_id, slack.open_dm(manager_id), "", "Click Approve, then see #help."),
        Suggestion(
            "Report", OPERATOR_USER_ID, DASHBOARD_CHANNEL_ID, "/switchboard report", "Also try /switchboard digest."
        ),
    ]
