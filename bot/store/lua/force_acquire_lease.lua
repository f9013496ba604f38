-- Lease a run even if a worker holds it. That worker's later commits are rejected.
local run_id, token, expires_at = unpack(ARGV)
if not redis.call("ZSCORE", due, run_id) then return false end
return acquire_lease(run_id, token, expires_at)
