-- Make an idle run due no later than `due_at`. A leased run's score is its lease expiry, which must not be lowered.
local run_id, due_at = unpack(ARGV)
if redis.call("HEXISTS", prefix .. "run:" .. run_id, "token") == 0 then
  redis.call("ZADD", due, "XX", "LT", due_at, run_id)
end
