-- The Bloom filter at KEYS[1]: a header, the live bitmap, then its successor's while one is built.
local HEADER, NONE = 160, string.rep('0', 16)
local live = {bytes = 0, hashes = 0, token = NONE}
local next = {bytes = 0, hashes = 0, token = NONE}
local keys, expected, armed_until = 0, 0, 0

local header = redis.pcall('GETRANGE', KEYS[1], 0, HEADER - 1)
local fields = {string.match(type(header) == 'string' and header or '',
  '^b1 (%d+) (%d+) (%x+) (%d+) (%d+) (%x+) (%d+) (%d+) (%d+) *\n$')}
local is_filter = #fields > 0
if is_filter then
  live = {bytes = tonumber(fields[1]), hashes = tonumber(fields[2]), token = fields[3]}
  next = {bytes = tonumber(fields[4]), hashes = tonumber(fields[5]), token = fields[6]}
  keys, expected, armed_until = tonumber(fields[7]), tonumber(fields[8]), tonumber(fields[9])
end
live.start, next.start = HEADER, HEADER + live.bytes

local function spell_header()
  local text = string.format('b1 %.0f %.0f %s %.0f %.0f %s %.0f %.0f %.0f', live.bytes, live.hashes,
    live.token, next.bytes, next.hashes, next.token, keys, expected, armed_until)
  return text .. string.rep(' ', HEADER - 1 - #text) .. '\n'
end

-- The place of one of the bits of the key whose two hashes are at ARGV[at].
local function place(bitmap, at, turn)
  return bitmap.start * 8 + (ARGV[at] + turn * ARGV[at + 1] + turn * turn) % (bitmap.bytes * 8)
end
