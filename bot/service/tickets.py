"""Connects ticket sync to Slack's permalinks and files."""

from collections.abc import Sequence

from bot.desk.desk import Desk
from bot.integrations.tickets import TrackerError
from bot.integrations.tickets.connection import TrackerConnection
from bot.integrations.tickets.transport import TicketTransport
from bot.slack.client import SlackClient, SlackError
from bot.slack.files import download_file
from bot.slack.workspace import Workspace
from bot.store import Store
from handoff import File


def create_ticket_transport(
    desk: Desk, store: Store, connections: Sequence[TrackerConnection], slack_client: SlackClient, workspace: Workspace
) -> TicketTransport:
    async def download_available_file(file: File) -> bytes | None:
        try:
            return await download_file(slack_client, file)
        except SlackError as error:
            if error.code == "no_reply":
                raise TrackerError("Slack did not return an attached file.", is_outcome_unknown=False) from None
            return None

    return TicketTransport(desk, store, connections, workspace.build_permalink, download_available_file)
