-- Gives the stamp at KEYS[1], creating it if it is missing. ARGV[1] is a nonce.
if #stored ~= 16 or not string.match(stored, '^%x+$') then
  stored = mint(ARGV[1])
  redis.call('SET', KEYS[1], stored)
end
return stored
