-- Resolve the item's run, reject a duplicate, append the item to the inbox, and lease the run or mark it due.
-- Returns { status, run id, lease }. The arguments are those of `InboxDestination`.
local channel_id, thread_ts, ts, user_id, deduplication_key, item, if_run_missing, join_window = unpack(ARGV, 1, 8)
local now, token, expires_at = unpack(ARGV, 9, 11)
local latest_key = prefix .. "latest:" .. channel_id .. ":" .. user_id
local BUFFER_TTL_SECONDS, LATEST_TTL_SECONDS = 600, 3600

local function get_owner(run_id)
  return redis.call("HGET", prefix .. "run:" .. run_id, "owner")
end

-- The sender's latest run if it is open and within the window, or else the DM's newest run that is with staff.
local function find_run_to_join()
  local run_id, last_ts = string.match(redis.call("GET", latest_key) or "", "(%S+) (%S+)")
  if run_id and math.abs(tonumber(ts) - tonumber(last_ts)) <= tonumber(join_window) then
    if get_owner(run_id) and get_owner(run_id) ~= "resolved" then return run_id end
  end
  return redis.call("ZRANGE", prefix .. "index:dm_with_staff:" .. channel_id, -1, -1)[1]
end

local thread_run_id, is_fork = channel_id .. ":" .. thread_ts, if_run_missing == "fork"
local alias_key = prefix .. "alias:" .. thread_run_id
if is_fork then redis.call("DEL", alias_key) end
local run_id = redis.call("GET", alias_key) or thread_run_id
local can_join = not is_fork and join_window ~= "0" and ts == thread_ts and run_id == thread_run_id
  and redis.call("EXISTS", prefix .. "seen:" .. thread_run_id) == 0
run_id = can_join and find_run_to_join() or run_id
local run_key, inbox_key, seen_key = prefix .. "run:" .. run_id, prefix .. "inbox:" .. run_id, prefix .. "seen:" .. run_id

if redis.call("SISMEMBER", seen_key, deduplication_key) == 1 then
  -- A matching token means that this call is a retry after a lost reply.
  if holds_lease(run_id, token) then return { "stored", run_id, acquire_lease(run_id, token, expires_at) } end
  return { "duplicate", run_id }
end
local run_exists = get_owner(run_id)
if not run_exists and if_run_missing == "drop" then return { "dropped", run_id } end

redis.call("SADD", seen_key, deduplication_key)
redis.call("RPUSH", inbox_key, item)
if not run_exists then
  if if_run_missing == "park" then
    redis.call("EXPIRE", inbox_key, BUFFER_TTL_SECONDS)
    if redis.call("TTL", seen_key) < BUFFER_TTL_SECONDS then redis.call("EXPIRE", seen_key, BUFFER_TTL_SECONDS) end
    return { "parked", run_id }
  end
  redis.call("PERSIST", inbox_key)
  redis.call("PERSIST", seen_key)
  redis.call("HSET", run_key, "owner", "bot")
end
if can_join and run_id ~= thread_run_id then redis.call("SET", alias_key, run_id) end
if is_fork or join_window ~= "0" and (ts == thread_ts or string.match(redis.call("GET", latest_key) or "", "%S+") == run_id) then
  redis.call("SET", latest_key, run_id .. " " .. ts, "EX", LATEST_TTL_SECONDS)
end

if redis.call("HEXISTS", run_key, "token") == 1 then return { "stored", run_id } end
if token ~= "" then return { "stored", run_id, acquire_lease(run_id, token, expires_at) } end
redis.call("ZADD", due, "LT", now, run_id)
return { "stored", run_id }
