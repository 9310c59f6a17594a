-- A key of another type counts as missing, and is overwritten.
local function fetch(key)
  local stored = redis.pcall('GET', key)
  return type(stored) == 'string' and stored or ''
end

