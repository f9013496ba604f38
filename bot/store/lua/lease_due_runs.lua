-- Lease the runs that have been due longest. At most `max_final_attempts` of them may be on their final attempt.
local now, limit, token, expires_at = unpack(ARGV, 1, 4)
local final_attempt_number, max_final_attempts = tonumber(ARGV[5]), tonumber(ARGV[6])
local leases, final_attempt_count = {}, 0
for _, run_id in ipairs(redis.call("ZRANGEBYSCORE", due, "-inf", now, "LIMIT", 0, limit)) do
  local is_final = tonumber(redis.call("HGET", prefix .. "run:" .. run_id, "tries") or 0) + 1 == final_attempt_number
  if is_final then final_attempt_count = final_attempt_count + 1 end
  if is_final and final_attempt_count > max_final_attempts then
    redis.call("ZADD", due, now, run_id) -- Requeue it behind the other due runs.
  else
    table.insert(leases, acquire_lease(run_id, token, expires_at))
  end
end
return leases
