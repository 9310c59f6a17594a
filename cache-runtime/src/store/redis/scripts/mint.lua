-- Clients may resend a command, so Redis's time is mixed in: a resent one mints another token.
local function mint(nonce)
  local time = redis.call('TIME')
  return string.sub(redis.sha1hex(nonce .. ' ' .. time[1] .. ' ' .. time[2]), 1, 16)
end

