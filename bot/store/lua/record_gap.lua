-- Record that Slack events up to `now` may be missing and, if `lost_since` is given, that writes since then may be too.
local now, lost_since = unpack(ARGV)
redis.call("HSET", recovery_key, "gap_until", now)
if lost_since ~= "" then record_loss(lost_since, now) end
