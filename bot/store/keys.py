"""Key names. The keys of a shard share a hash tag, so one script can change them on a Cluster."""

from dataclasses import dataclass
from zlib import crc32

SHARD_COUNT = 16  # Part of the stored format.
FORMAT_KEY = "sb:format"
WORKSPACE_KEY = "sb:workspace"
PAUSED_AGENTS_KEY = "sb:paused"
EVENT_WATERMARK_KEY = "sb:heard_until"  # Slack events up to this time have been received.
# A hash: the Redis processes that workers last used, and whether a worker then stopped cleanly.
LAST_SERVER_KEY = "sb:last_server"
# Raise this whenever `Run` or a reducer changes. Snapshots of any other version are deleted and the log is replayed.
SNAPSHOT_VERSION = 6
SNAPSHOT_FIELDS = (f"snapshot:{SNAPSHOT_VERSION}", f"folded:{SNAPSHOT_VERSION}")


@dataclass(frozen=True)
class ShardKeys:
    """The keys of one shard. The Lua scripts build the same names from `prefix`."""

    prefix: str

    @staticmethod
    def from_run_id(run_id: str) -> "ShardKeys":
        """The shard of a run id (`channel:ts`), or of a bare channel."""
        return ALL_SHARDS[crc32(run_id.partition(":")[0].encode()) % SHARD_COUNT]

    @property
    def due_key(self) -> str:
        """Every run, scored by when it next needs a worker. For a leased run, that is when the lease expires."""
        return f"{self.prefix}due"

    def get_run_key(self, run_id: str) -> str:
        """A hash: the lease, the owner, and a snapshot of the run's state."""
        return f"{self.prefix}run:{run_id}"

    def get_log_key(self, run_id: str) -> str:
        return f"{self.prefix}log:{run_id}"

    def get_inbox_key(self, run_id: str) -> str:
        return f"{self.prefix}inbox:{run_id}"

    def get_deduplication_set_key(self, run_id: str) -> str:
        """The deduplication keys of the run's inbox items."""
        return f"{self.prefix}seen:{run_id}"

    def get_index_key(self, name: str) -> str:
        """A sorted set of run ids."""
        return f"{self.prefix}index:{name}"

    def get_shared_key(self, name: str) -> str:
        """A key that all of the shard's runs write to, such as a counter."""
        return f"{self.prefix}{name}"


ALL_SHARDS = [ShardKeys(f"sb:{{{index}}}:") for index in range(SHARD_COUNT)]
