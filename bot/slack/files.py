"""Files that people attach. A run stores only their URLs."""

import base64
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import aiohttp

from bot.logs import log
from bot.slack.client import Json, SlackClient, SlackError
from handoff import File, Model, Reply, Request

MAX_DOWNLOAD_BYTES = 20_000_000
IMAGE_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_INLINED_IMAGES = 5
STUB_URL_PREFIX = "slack-file:"  # Followed by the file id, until `resolve_file_stub` replaces the file.
FILE_INFO_TIMEOUT_SECONDS = 70  # Exceeds Slack's 60 s rate-limit window.


def parse_file(info: Json) -> File:
    """In a Slack Connect channel, an event carries only a stub with the file's id."""
    is_stub = info.get("file_access") == "check_file_info"
    url = STUB_URL_PREFIX + info["id"] if is_stub else info.get("url_private") or ""
    return File(name=info.get("name") or "a file", media_type=info.get("mimetype") or "", url=url)


async def resolve_file_stub(slack_client: SlackClient, file: File) -> File:
    """Fetch a stub's name, type and URL. If files.info fails, the result has no URL."""
    if not file.url.startswith(STUB_URL_PREFIX):
        return file
    try:
        response = await slack_client.call_with_retry(
            "files.info", FILE_INFO_TIMEOUT_SECONDS, file=file.url.removeprefix(STUB_URL_PREFIX)
        )
    except SlackError as error:
        log.warning("file_info_failed", error=error.code)
        return file.but(url="")
    return parse_file(response["file"])


async def download_file(
    slack_client: SlackClient, file: File, max_bytes: int = MAX_DOWNLOAD_BYTES, *, truncate: bool = False
) -> bytes:
    """Raises SlackError. With `truncate`, a larger file yields its first `max_bytes` bytes."""
    url, api_url = urlsplit(file.url), urlsplit(slack_client.web_client.base_url)
    # An external file's URL can name any host, and the request carries the bot's token.
    if url.scheme != api_url.scheme or url.netloc not in (api_url.netloc, f"files.{api_url.netloc}"):
        raise SlackError("not_hosted_by_slack")
    headers = {"Authorization": f"Bearer {slack_client.web_client.token}"}
    try:
        async with slack_client.session.get(file.url, headers=headers, proxy=slack_client.web_client.proxy) as response:
            if response.status != 200:
                raise SlackError("no_reply" if response.status >= 429 else "file_not_found")
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > max_bytes:
                    if truncate:
                        break
                    raise SlackError("file_too_large")
            return bytes(content[:max_bytes])
    except (aiohttp.ClientError, TimeoutError):
        raise SlackError("no_reply") from None


@dataclass(frozen=True)
class ImageInliningModel:
    """Passes the conversation's latest images as data URLs, because a model server cannot fetch them from Slack."""

    model: Model
    slack_client: SlackClient

    async def step(self, request: Request) -> Reply:
        if not any(message.files for message in request.messages):
            return await self.model.step(request)
        images = [
            file for message in request.messages for file in message.files if file.media_type in IMAGE_MEDIA_TYPES
        ]
        inlined_images = {file: await self._inline_image(file) for file in images[-MAX_INLINED_IMAGES:]}
        messages = [
            message.but(files=tuple(filter(None, map(inlined_images.get, message.files))))
            for message in request.messages
        ]
        return await self.model.step(replace(request, messages=messages))

    async def _inline_image(self, file: File) -> File | None:
        try:
            content = await download_file(self.slack_client, file, MAX_DOWNLOAD_BYTES // 2)
        except SlackError:
            return None  # The message's text still names the file.
        return file.but(url=f"data:{file.media_type};base64,{base64.b64encode(content).decode()}")
