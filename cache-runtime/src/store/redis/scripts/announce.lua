-- Adds keys, two hashes each, to both bitmaps. The writer need not know their sizes.
if not is_filter then
  -- It may be a filter of a later version, which must not go on without these keys.
  if header ~= '' then redis.call('DEL', KEYS[1]) end
  return
end
local before = keys
for at = 1, #ARGV, 2 do
  local was_known = 1
  for turn = 0, live.hashes - 1 do
    was_known = was_known * redis.call('SETBIT', KEYS[1], place(live, at, turn), 1)
  end
  for turn = 0, next.hashes - 1 do redis.call('SETBIT', KEYS[1], place(next, at, turn), 1) end
  keys = keys + 1 - was_known
end
if keys > before then redis.call('SETRANGE', KEYS[1], 0, spell_header()) end
