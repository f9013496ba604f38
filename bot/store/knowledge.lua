-- Operations on one knowledge source. Each is idempotent, because calls are retried.
local lease, state, documents = KEYS[1], KEYS[2], KEYS[3]
local operation, token, lease_ms, ttl_seconds = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local is_leader = redis.call("GET", lease) == token

if operation == "poll" then
  is_leader = is_leader or redis.call("EXISTS", lease) == 0
  if is_leader then redis.call("SET", lease, token, "PX", lease_ms) end
elseif operation == "release" then
  if is_leader then redis.call("DEL", lease) end
elseif operation == "clear" then
  if is_leader then redis.call("DEL", documents) end
elseif is_leader then
  -- "write": ARGV[5..] are triples of target, field and value. An empty value deletes a document.
  for index = 5, #ARGV, 3 do
    local key = ARGV[index] == "state" and state or documents
    if ARGV[index + 2] == "" then
      redis.call("HDEL", key, ARGV[index + 1])
    else
      redis.call("HSET", key, ARGV[index + 1], ARGV[index + 2])
    end
  end
end

-- A source that no worker configures any longer expires.
if is_leader then
  redis.call("EXPIRE", state, ttl_seconds)
  redis.call("EXPIRE", documents, ttl_seconds)
end
local fields = redis.call("HMGET", state, "revision", "attempted_at", "failed", "complete")
return {is_leader and 1 or 0, fields[1] or "", fields[2] or "0", fields[3] or "0", fields[4] or "0"}
