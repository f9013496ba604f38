-- Execute the writes atomically, behind two fences: the lease and, if required, an inbox with no unread item.
-- Returns false if the lease is lost, or else { 1 if written, unread items }.
local run_id, token, commit_number, consumed_count, require_empty_inbox, expires_at, release_until = unpack(ARGV, 1, 7)
local run_key, inbox_key = prefix .. "run:" .. run_id, prefix .. "inbox:" .. run_id

local stored_token, stored_commit_number, epoch = unpack(redis.call("HMGET", run_key, "token", "serial", "epoch"))
if stored_token ~= token or (epoch or "") ~= get_epoch() then return false end

-- A commit is sent again when its reply is lost, and the first copy may even arrive after the next commit.
local ahead_by = tonumber(commit_number) - tonumber(stored_commit_number)
if ahead_by < 0 then return false end
if ahead_by > 0 then
  if require_empty_inbox == "1" and redis.call("LLEN", inbox_key) > tonumber(consumed_count) then
    return { 0, redis.call("LRANGE", inbox_key, consumed_count, -1) }
  end
  execute_writes(ARGV[8])
  if consumed_count ~= "0" then redis.call("LTRIM", inbox_key, consumed_count, -1) end
  redis.call("HSET", run_key, "serial", commit_number)
end

local unread_items = redis.call("LRANGE", inbox_key, 0, -1)
if release_until ~= "" and #unread_items == 0 then
  redis.call("HDEL", run_key, "token", "serial", "tries")
  redis.call("ZADD", due, release_until, run_id)
else
  redis.call("ZADD", due, "GT", expires_at, run_id)
end
return { 1, unread_items }
