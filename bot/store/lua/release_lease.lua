-- Release a lease without a commit. The run becomes due at `due_at`, and keeps its attempt count.
local run_id, token, due_at = unpack(ARGV)
if holds_lease(run_id, token) then
  redis.call("HDEL", prefix .. "run:" .. run_id, "token", "serial")
  redis.call("ZADD", due, due_at, run_id)
end
