-- Delete a leased run and execute the writes, unless its inbox has items. Returns 1 if the run was deleted.
-- Its deduplication keys and aliases expire later, so that a Slack retry or a backfill cannot recreate the run.
local run_id, token, tombstone_ttl = unpack(ARGV, 1, 3)
local inbox_key, seen_key = prefix .. "inbox:" .. run_id, prefix .. "seen:" .. run_id
if not holds_lease(run_id, token) or redis.call("LLEN", inbox_key) > 0 then return 0 end

execute_writes(ARGV[4])
local channel_id = string.match(run_id, "[^:]+")
for _, deduplication_key in ipairs(redis.call("SMEMBERS", seen_key)) do
  local ts = string.match(deduplication_key, "[^@]+")
  redis.call("EXPIRE", prefix .. "alias:" .. channel_id .. ":" .. ts, tombstone_ttl)
end
redis.call("EXPIRE", seen_key, tombstone_ttl)
redis.call("DEL", prefix .. "run:" .. run_id, prefix .. "log:" .. run_id, inbox_key)
redis.call("ZREM", due, run_id)
return 1
