-- Decide whether a page may mention its group now. A repeated call for the same page returns the same decision.
-- A page is refused if the group's token bucket is empty, or if deferred pings wait for the next token.
local group, page_id, is_summary = ARGV[1], ARGV[2], ARGV[3] == "1"
local now, interval, burst = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local decision_key, bucket_key = prefix .. "ping:decision:" .. page_id, prefix .. "ping:bucket:" .. group
local decision = redis.call("GET", decision_key)
if decision then return tonumber(decision) end

local full_at = math.max(now, tonumber(redis.call("GET", bucket_key) or 0))
local is_allowed = full_at - now <= (burst - 1) * interval
if not is_summary and redis.call("ZLEXCOUNT", prefix .. "ping:deferred", "[" .. group .. " ", "(" .. group .. "!") > 0 then
  is_allowed = false
end
if is_allowed then
  redis.call("SET", bucket_key, string.format("%.3f", full_at + interval), "EX", math.ceil(burst * interval) + 1)
end
if is_allowed or not is_summary then redis.call("SET", decision_key, is_allowed and 1 or 0, "EX", 86400) end
return is_allowed and 1 or 0
