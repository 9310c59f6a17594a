-- ARGV is the time, then two hashes for each key. Gives nil if the filter is not armed, or else a
-- digit for whether it is overfull and one for whether each key may exist.
if live.bytes == 0 or armed_until <= tonumber(ARGV[1]) then return nil end
local digits = {keys > expected and 1 or 0}
for at = 2, #ARGV, 2 do
  local maybe = 1
  for turn = 0, live.hashes - 1 do
    maybe = redis.call('GETBIT', KEYS[1], place(live, at, turn))
    if maybe == 0 then break end
  end
  digits[#digits + 1] = maybe
end
return table.concat(digits)
