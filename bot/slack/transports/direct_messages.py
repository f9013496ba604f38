"""The base of the transports that start a DM, which needs scopes that an older installation may lack."""

from bot.runs.outbox import OutboxItem
from bot.slack.client import SlackError
from bot.slack.transports.base import SlackTransport


class DirectMessageTransport(SlackTransport):
    def should_retry(self, item: OutboxItem, error: SlackError) -> bool:
        """On `missing_scope` the item is dropped, so that the run pages its queue instead of waiting."""
        return error.code != "missing_scope" and super().should_retry(item, error)

    async def open_direct_message(self, user_id: str) -> str:
        """Returns the channel id, which the search for a post with an unknown outcome needs."""
        response = await self.client.call_with_retry("conversations.open", users=user_id)
        return str(response["channel"]["id"])
