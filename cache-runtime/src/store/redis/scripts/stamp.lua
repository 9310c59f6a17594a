-- Gives the stamp at KEYS[1], creating it if it is missing. ARGV[1] is a nonce. It is kept for at
-- least ARGV[2] milliseconds, or without end if that is 'never'.
local stored = fetch(KEYS[1])
local left = -2
if #stored == 16 and string.match(stored, '^%x+$') then
  left = redis.call('PTTL', KEYS[1])
else
  stored = mint(ARGV[1])
end
if left == -1 then return stored end
if ARGV[2] == 'never' then
  redis.call('SET', KEYS[1], stored)
elseif left < tonumber(ARGV[2]) then
  redis.call('SET', KEYS[1], stored, 'PX', ARGV[2])
end
return stored
