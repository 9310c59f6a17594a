-- A key of another type counts as missing, and is overwritten.
local stored = redis.pcall('GET', KEYS[1])
if type(stored) ~= 'string' then stored = '' end
