"""Owns every Redis key and command. It stores events as opaque bytes, and fences each write with a lease."""

from bot.store.connection import open_memory_store, open_store
from bot.store.errors import LeaseLostError, StoreUnavailableError
from bot.store.inbox import InboxDestination
from bot.store.keys import ShardKeys
from bot.store.leases import Lease
from bot.store.runs import StoredRun
from bot.store.store import Store
from bot.store.writes import WriteCommand

__all__ = [
    "InboxDestination",
    "Lease",
    "LeaseLostError",
    "ShardKeys",
    "Store",
    "StoreUnavailableError",
    "StoredRun",
    "WriteCommand",
    "open_memory_store",
    "open_store",
]
