-- Gives Redis's time, or the first permission that this user lacks. ARGV[1] is our channel.
local key = KEYS[1]
for _, command in ipairs({
  {'get', key}, {'mget', key}, {'set', key, ''}, {'del', key}, {'getdel', key},
  {'getrange', key, '0', '0'}, {'setrange', key, '0', ''}, {'getbit', key, '0'},
  {'setbit', key, '0', '0'}, {'pttl', key},
  {'publish', ARGV[1], ''}, {'evalsha', '', '0'}, {'time'}, {'info'}, {'ping'},
}) do
  if not redis.acl_check_cmd(unpack(command)) then return '+' .. command[1] end
end
return redis.call('TIME')
