-- A token bucket that all workers share, stored as the time at which it is full again. Times are in milliseconds.
-- With a `pause`, empty the bucket so that its next token arrives after that time. Otherwise take one token if
-- `headroom` tokens then remain. Returns 0 if a token was taken, and else the time until one can be.
local key = prefix .. "budget:" .. ARGV[1]
local interval, burst, headroom, pause = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local clock = redis.call("TIME")
local now = clock[1] * 1000 + clock[2] / 1000
local full_at = math.max(now, tonumber(redis.call("GET", key) or 0))

if pause > 0 then
  full_at = math.max(full_at, now + pause + (burst - 1) * interval)
else
  local delay = full_at - now - (burst - 1 - headroom) * interval
  if delay > 0 then return math.ceil(delay) end
  full_at = full_at + interval
end
redis.call("SET", key, string.format("%.3f", full_at), "PX", string.format("%.0f", full_at - now + 1000))
return 0
