"""Cached lookups of users, channel members and channel visibility."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

from cachetools import LRUCache

from bot.desk.users import Audience, User
from bot.logs import log
from bot.slack.budget import CallPolicy, Priority, call_policy, use_call_policy
from bot.slack.client import RATE_LIMITED_CODE, Json, SlackClient, SlackError, write_guard
from bot.slack.workspace import Workspace
from bot.store import Store
from bot.store.directory_cache import ChannelFlag, DirectoryCache

T = TypeVar("T")
CACHE_SIZE = 20_000
MAX_USER_AGE_SECONDS = 300  # In Redis and again in a worker, so a change to a user is noticed within twice this time.
MAX_VISIBILITY_AGE_SECONDS = 60
MAX_CLOCK_SKEW_SECONDS = 5
LOOKUP_TIMEOUT_SECONDS = 70  # For errors other than a rate limit, which is retried with no timeout.
MEMBERS_TIMEOUT_SECONDS = 2  # A click must be acknowledged within 3 s.
PRIVATE_CHANNEL_TYPES = ("group", "mpim")
PRIVATE_CONVERSION_SUBTYPE = "channel_convert_to_private"


class _CacheEntry(NamedTuple, Generic[T]):
    value: T
    requested_at: float  # On the monotonic clock.


class _LookupCache(Generic[T]):
    """Concurrent lookups of a key share one call. If it fails, the previous value or else the default is returned."""

    def __init__(self, fetch_value: Callable[[str], Awaitable[T]]) -> None:
        self.entries: LRUCache[str, _CacheEntry[T]] = LRUCache(CACHE_SIZE)
        self._fetch_value = fetch_value
        self._lookups: dict[str, asyncio.Task[_CacheEntry[T]]] = {}

    async def get_entry(self, key: str, max_age_seconds: float, default: T) -> _CacheEntry[T]:
        entry = self.entries.get(key)
        if entry and time.monotonic() - entry.requested_at < max_age_seconds:
            return entry
        if key not in self._lookups:
            self._lookups[key] = task = asyncio.create_task(self._refresh_entry(key, default))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Mark it as retrieved.
        return await asyncio.shield(self._lookups[key])

    async def _refresh_entry(self, key: str, default: T) -> _CacheEntry[T]:
        # The lookup serves every caller, so it inherits neither the lease nor the priority of the first.
        write_guard.set(lambda: True)
        call_policy.set(CallPolicy())
        requested_at = time.monotonic()
        try:
            self.entries[key] = entry = _CacheEntry(await self._fetch_value(key), requested_at)
            return entry
        except SlackError as error:
            log.warning("lookup_failed", key=key, error=error.code)
            return self.entries.get(key) or _CacheEntry(default, requested_at)
        finally:
            del self._lookups[key]


class SlackDirectory:
    """Users, and the visibility that events reveal, are shared with the other workers through `store`."""

    def __init__(self, slack_client: SlackClient, workspace: Workspace, store: Store) -> None:
        self._client, self._workspace = slack_client, workspace
        self._shared_cache = DirectoryCache(store)
        self._users = _LookupCache(self._load_user)
        self._members = _LookupCache(self._load_member_ids)
        self._channel_flags = _LookupCache(self._load_channel_flags)

    async def fetch_user(self, user_id: str) -> User:
        """If users.info fails for a reason other than a rate limit, an uncached user gets audience="external"."""
        return (await self._users.get_entry(user_id, MAX_USER_AGE_SECONDS, User(id=user_id, name=user_id))).value

    async def resolve_author(self, event: Json) -> Json:
        """Remove `bot_id` from a message that a person posted through an app. Only users.info tells it from a bot's."""
        if event.get("subtype") == "message_changed":
            keys = [key for key in ("message", "previous_message") if event.get(key)]
            return event | {key: await self.resolve_author(event[key]) for key in keys}
        user_id = event.get("user")
        if not (event.get("bot_id") and user_id) or user_id in (self._workspace.bot_user_id, "USLACKBOT"):
            return event
        if event.get("subtype") == "bot_message" or (await self.fetch_user(user_id)).is_bot:
            return event
        return {key: value for key, value in event.items() if key != "bot_id"}

    async def fetch_member_ids(self, channel_id: str, max_age_seconds: float = 30) -> frozenset[str]:
        return (await self._members.get_entry(channel_id, max_age_seconds, frozenset())).value

    async def is_member(self, channel_id: str, user_id: str) -> bool:
        """Authorizes clicks, so the member list is at most 1 s old."""
        return user_id in await self.fetch_member_ids(channel_id, max_age_seconds=1)

    def invalidate_members(self, channel_id: str) -> None:
        if entry := self._members.entries.get(channel_id):
            self._members.entries[channel_id] = entry._replace(requested_at=-math.inf)

    async def is_private_channel(self, channel_id: str, max_age_seconds: float = MAX_VISIBILITY_AGE_SECONDS) -> bool:
        return await self._has_channel_flag(channel_id, "private", max_age_seconds)

    async def is_shared_channel(self, channel_id: str, max_age_seconds: float = MAX_VISIBILITY_AGE_SECONDS) -> bool:
        """Whether another organization can read the channel, or has been invited to."""
        return await self._has_channel_flag(channel_id, "shared", max_age_seconds)

    async def record_channel_visibility(self, event: Json, envelope: Json | None = None) -> None:
        """If a message event shows its channel to be private or shared, override what every worker has cached."""
        flags: list[ChannelFlag] = []
        if event.get("channel_type") in PRIVATE_CHANNEL_TYPES or event.get("subtype") == PRIVATE_CONVERSION_SUBTYPE:
            flags.append("private")
            if event.get("channel_type") != "mpim":
                await self._shared_cache.record_private_channel(event["channel"])
        if envelope and envelope.get("is_ext_shared_channel"):
            flags.append("shared")
        await self._shared_cache.write_channel_flags(event["channel"], flags)

    async def _has_channel_flag(self, channel_id: str, flag: ChannelFlag, max_age_seconds: float) -> bool:
        """If conversations.info fails, an uncached channel counts as both private and shared."""
        entry = await self._channel_flags.get_entry(channel_id, max_age_seconds, {"private", "shared"})
        if flag in entry.value:
            return True
        entry_age = time.monotonic() - entry.requested_at
        return await self._shared_cache.is_flag_observed(channel_id, flag, entry_age + MAX_CLOCK_SKEW_SECONDS)

    async def _load_user(self, user_id: str) -> User:
        if serialized_user := await self._shared_cache.read_user(user_id):
            return User.model_validate_json(serialized_user)
        # Member lists are fetched only for staff channels, and a staff member's click cannot wait behind requesters.
        is_staff = any(user_id in entry.value for entry in list(self._members.entries.values()))
        response = await self._call_with_rate_limit_retry(
            "users.info", Priority.REPLY if is_staff else Priority.ANSWER, user=user_id
        )
        user = self._parse_user(user_id, response["user"])
        await self._shared_cache.write_user(user_id, user.model_dump_json(), MAX_USER_AGE_SECONDS)
        return user

    def _parse_user(self, user_id: str, info: Json) -> User:
        enterprise_id = info.get("enterprise_user", {}).get("enterprise_id")
        is_internal = info.get("team_id") == self._workspace.team_id or (
            enterprise_id and enterprise_id == self._workspace.enterprise_id
        )
        is_guest = info.get("is_restricted") or info.get("is_ultra_restricted")
        audience: Audience = "external" if not is_internal else "guests" if is_guest else "members"
        name = info.get("profile", {}).get("display_name") or info.get("real_name") or info.get("name") or user_id
        email = info.get("profile", {}).get("email") or ""
        return User(id=user_id, name=name, email=email, audience=audience, is_bot=bool(info.get("is_bot")))

    async def _load_member_ids(self, channel_id: str) -> frozenset[str]:
        member_ids = self._client.iterate_results(
            "conversations.members", "members", MEMBERS_TIMEOUT_SECONDS, channel=channel_id
        )
        return frozenset([user_id async for user_id in member_ids]) - {self._workspace.bot_user_id}

    async def _load_channel_flags(self, channel_id: str) -> set[ChannelFlag]:
        response = await self._call_with_rate_limit_retry("conversations.info", Priority.ANSWER, channel=channel_id)
        info = response["channel"]
        flags: set[ChannelFlag] = set()
        if any(map(info.get, ("is_private", "is_im", "is_mpim"))):
            flags.add("private")
        if info.get("is_private") and not info.get("is_mpim"):
            await self._shared_cache.record_private_channel(channel_id)
        if any(map(info.get, ("is_ext_shared", "is_pending_ext_shared"))):
            flags.add("shared")
        return flags

    async def _call_with_rate_limit_retry(self, method: str, priority: Priority, /, **arguments: Any) -> Json:
        with use_call_policy(CallPolicy(lambda: priority, math.inf)):
            while True:
                try:
                    return await self._client.call_with_retry(method, LOOKUP_TIMEOUT_SECONDS, **arguments)
                except SlackError as error:
                    if error.code != RATE_LIMITED_CODE:
                        raise
                    await asyncio.sleep(error.retry_after_seconds)
