-- Record that a worker is running. Returns the shard's pending backfill as { backfill_since, lost_until }, or {}.
local now, backfilled_loss = unpack(ARGV)
redis.call("HSET", recovery_key, "heartbeat_at", now)
local pending = redis.call("HMGET", recovery_key, "backfill_since", "lost_until")
if not pending[1] then return {} end
if tonumber(pending[2]) > tonumber(backfilled_loss) then return pending end
redis.call("HDEL", recovery_key, "backfill_since")
return {}
