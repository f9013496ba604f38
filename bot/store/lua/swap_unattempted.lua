-- Under the lease, replace the run's list of unattempted outbox items. Returns the previous list.
local id, token, value = unpack(ARGV)
if not holds_lease(id, token) then return false end
local run = prefix .. "run:" .. id
local previous_value = redis.call("HGET", run, "unattempted")
if value == "" then redis.call("HDEL", run, "unattempted") else redis.call("HSET", run, "unattempted", value) end
return previous_value
