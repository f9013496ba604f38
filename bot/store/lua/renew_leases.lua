-- ARGV: the new expiry time, then pairs of run id and token. Returns each inbox's length, or -1 for a lost lease.
local expires_at, inbox_lengths = ARGV[1], {}
for index = 2, #ARGV, 2 do
  local run_id, token = ARGV[index], ARGV[index + 1]
  if holds_lease(run_id, token) then
    redis.call("ZADD", due, "GT", expires_at, run_id)
    table.insert(inbox_lengths, redis.call("LLEN", prefix .. "inbox:" .. run_id))
  else
    table.insert(inbox_lengths, -1)
  end
end
return inbox_lengths
