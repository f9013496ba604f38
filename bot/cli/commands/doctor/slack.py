"""Checks the Slack tokens, the channels and their members."""

from bot.cli.commands.doctor.context import DoctorContext, Findings
from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.queues import resolve_queues
from bot.errors import SetupError
from bot.slack.client import SlackError
from bot.slack.socket_mode import fetch_socket_url
from bot.slack.workspace import fetch_workspace

USER_ID_PREFIXES = ("U", "W")


async def check_workspace(context: DoctorContext) -> Findings:
    if token_error := context.settings.get_bot_token_error():
        raise SetupError(token_error)
    config = context.desk_file.config
    async with context.open_slack_client() as slack_client:
        context.workspace = await fetch_workspace(slack_client, config.channels, config.queues)
    yield "ok", f"The bot is in its channels at {context.workspace.url}, and the staff's channels are private."


async def check_queue_members(context: DoctorContext) -> Findings:
    if not (workspace := context.workspace):
        return
    config = context.desk_file.config
    for name, queue in resolve_queues(config).items():
        label = "the support channel" if name == DEFAULT_QUEUE_NAME else f"the {name} queue's channel"
        channel_id = workspace.channel_ids_by_queue.get(name, workspace.support_channel_id)
        try:
            async with context.open_slack_client() as slack_client:
                results = slack_client.iterate_results("conversations.members", "members", channel=channel_id)
                member_ids = {member_id async for member_id in results}
        except SlackError as error:
            raise SetupError(f"Cannot read the members of {label} ({error.code}). Try again.") from None
        if not member_ids - {workspace.bot_user_id}:
            yield "FAIL", f"Nobody is in {label}, so nobody would see a page. Invite the staff."
        mentions = {*queue.config.on_call, *queue.config.second_tier}
        mentions.update(*(agent.on_call for agent in config.agents.values() if agent.queue == name))
        for mention in sorted(mentions - member_ids):
            if mention.startswith(USER_ID_PREFIXES):
                yield "FAIL", f"{mention} is on call but not in {label}, so no page reaches them. Invite them."


async def check_event_delivery(context: DoctorContext) -> Findings:
    settings = context.settings
    if delivery_error := settings.get_event_delivery_error():
        raise SetupError(delivery_error)
    if not settings.slack_app_token:
        yield "note", "HTTP mode. Only a request from Slack can test the signing secret: verify the URL once serving."
        return
    async with context.open_slack_client() as slack_client:
        # The socket is not opened, because it would receive a share of a running desk's events.
        await fetch_socket_url(slack_client, settings.slack_app_token)
    yield "ok", "SLACK_APP_TOKEN opens Socket Mode."
