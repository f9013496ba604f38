-- Prepended to every script. KEYS[1] is a shard's due set, and the shard's other keys have the same prefix.
local due = KEYS[1]
local prefix = string.sub(due, 1, -4)
local recovery_key = prefix .. "recovery"

-- Record that writes made after `since` may be missing, and that Slack must be read from then on.
local function record_loss(since, now)
  local pending_since = redis.call("HGET", recovery_key, "backfill_since")
  if pending_since and tonumber(pending_since) < tonumber(since) then since = pending_since end
  redis.call("HSET", recovery_key, "lost_until", now, "backfill_since", since)
end

-- Every call ends with three arguments: the client's id, the time of its last confirmed call on this shard, and the
-- current time. If Redis holds an earlier time, it has lost confirmed writes. The new epoch invalidates every lease.
do
  local now, confirmed_at, client_id = table.remove(ARGV), table.remove(ARGV), table.remove(ARGV)
  local client_key = prefix .. "client:" .. client_id
  local stored_at = redis.call("GET", client_key) or "0"
  if tonumber(stored_at) < tonumber(confirmed_at) then
    record_loss(redis.call("HGET", recovery_key, "heartbeat_at") or "0", now)
    redis.call("HSET", recovery_key, "epoch", now)
  end
  if tonumber(stored_at) < tonumber(now) then redis.call("SET", client_key, now, "EX", 7 * 86400) end
end

local function get_epoch()
  return redis.call("HGET", recovery_key, "epoch") or ""
end

local function holds_lease(run_id, token)
  return redis.call("HGET", prefix .. "run:" .. run_id, "token") == token
end

-- A snapshot of another version is never read, and may hold text that `forget` must remove.
local function delete_other_snapshots(run_key)
  for _, field in ipairs(redis.call("HKEYS", run_key)) do
    local is_snapshot = string.find(field, "^snapshot") or string.find(field, "^folded")
    if is_snapshot and field ~= snapshot_field and field ~= event_count_field then redis.call("HDEL", run_key, field) end
  end
end

-- Lease a run. Returns the fields that `parse_lease` in leases.py reads.
local function acquire_lease(run_id, token, expires_at)
  local run_key = prefix .. "run:" .. run_id
  delete_other_snapshots(run_key)
  local previous_token, attempt_count, snapshot, event_count =
    unpack(redis.call("HMGET", run_key, "token", "tries", snapshot_field, event_count_field))
  if previous_token ~= token then -- Otherwise this call is a retry after a lost reply.
    attempt_count = tonumber(attempt_count or 0) + 1
    redis.call("HSET", run_key, "token", token, "tries", attempt_count, "serial", 0, "epoch", get_epoch())
    redis.call("ZADD", due, expires_at, run_id)
  end
  local log_tail = redis.call("LRANGE", prefix .. "log:" .. run_id, event_count or 0, -1)
  local inbox_items = redis.call("LRANGE", prefix .. "inbox:" .. run_id, 0, -1)
  local previous_lease_expired = previous_token and previous_token ~= token and 1 or 0
  local shard_marks = redis.call("HMGET", recovery_key, "gap_until", "lost_until")
  local run_marks = redis.call("HMGET", run_key, "reconciled_at", "unverified")
  local marks = { shard_marks[1] or "0", shard_marks[2] or "0", run_marks[1] or "0", run_marks[2] or "0" }
  return { run_id, tonumber(attempt_count), previous_lease_expired, snapshot or "", log_tail, inbox_items, marks }
end

-- Execute a JSON array of commands.
local function execute_writes(encoded_writes)
  for _, command in ipairs(cjson.decode(encoded_writes)) do redis.call(unpack(command)) end
end
