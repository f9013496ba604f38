"""The lease and the state of each periodic job."""

from collections.abc import Mapping

from bot.store.module import StoreModule

# KEYS: lease, state. ARGV: token, 1 if a free lease may be acquired, milliseconds, then field and value pairs.
# Returns the state, or false if the lease is not held. It is not in lua/, whose scripts run on a shard of runs.
JOB_LEASE_SCRIPT = """
local token, may_acquire, milliseconds = unpack(ARGV, 1, 3)
local current_token = redis.call("GET", KEYS[1])
if current_token ~= token and (current_token or may_acquire ~= "1") then return false end

redis.call("SET", KEYS[1], token, "PX", milliseconds)
if #ARGV > 3 then redis.call("HSET", KEYS[2], unpack(ARGV, 4)) end
return redis.call("HGETALL", KEYS[2])
"""


def build_state_key(scope: str, job_name: str, part: str = "state") -> str:
    return f"sb:{{dashboard}}:{scope}:{job_name}:{part}"


class JobLeaseStore(StoreModule):
    async def renew_lease(
        self, scope: str, job_name: str, token: str, seconds: float, fields: Mapping[str, object], may_acquire: bool
    ) -> dict[str, str] | None:
        """Hold the lease for `seconds`, store `fields` and return the state. None if `token` does not hold it."""
        keys = [build_state_key(scope, job_name, part) for part in ("lease", "state")]
        pairs = [word for name, value in fields.items() for word in (name, str(value))]
        arguments = [token, str(int(may_acquire)), str(round(seconds * 1000) or 1), *pairs]
        state = await self._redis.register_script(JOB_LEASE_SCRIPT)(keys, arguments)
        if state is None:
            return None
        return {name.decode(): value.decode() for name, value in zip(state[::2], state[1::2], strict=True)}
