-- One step of building the successor. Gives its token, or nil if it has been dropped.
local step = ARGV[1]

local function bytes_of(bitmap)
  if bitmap.bytes == 0 then return '' end
  return redis.call('GETRANGE', KEYS[1], bitmap.start, bitmap.start + bitmap.bytes - 1)
end

if step == 'begin' then -- nonce, bytes, hashes
  local bytes, hashes = tonumber(ARGV[3]), tonumber(ARGV[4])
  if next.bytes == bytes and next.hashes == hashes then return next.token end
  local abandoned = next.bytes > 0
  next = {bytes = bytes, hashes = hashes, token = mint(ARGV[2]), start = next.start}
  if abandoned or not is_filter then redis.call('SET', KEYS[1], spell_header() .. bytes_of(live)) end
  redis.call('SETRANGE', KEYS[1], next.start + bytes - 1, '\0')
  redis.call('SETRANGE', KEYS[1], 0, spell_header())
  return next.token
end

local token = ARGV[2]
-- A rebuild that shared this successor may have finished first.
if token ~= next.token then return token == live.token and token or nil end

if step == 'merge' then -- token, offset, bytes
  local start, piece = next.start + ARGV[3], ARGV[4]
  local present = redis.call('GETRANGE', KEYS[1], start, start + #piece - 1)
  -- Writers have set few bits, so only their bytes pass through Lua.
  local parts, copied = {}, 0
  for at in string.gmatch(present, '()[^%z]') do
    parts[#parts + 1] = string.sub(piece, copied + 1, at - 1)
    parts[#parts + 1] = string.char(bit.bor(string.byte(piece, at), string.byte(present, at)))
    copied = at
  end
  parts[#parts + 1] = string.sub(piece, copied + 1)
  redis.call('SETRANGE', KEYS[1], start, table.concat(parts))
else -- token, keys, expected keys, armed until
  local bytes = bytes_of(next)
  live, next = next, {bytes = 0, hashes = 0, token = NONE}
  keys, expected, armed_until = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
  redis.call('SET', KEYS[1], spell_header() .. bytes)
end
return token
