-- Changes each record in KEYS that is still as its caller saw it, and gives its token, or else nil.
-- After the first four arguments, each key has an operation, what it expects, and its own.
local now, channel, prefix_length, nonce = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3]), ARGV[4]
local ARITY = {lease = 4, renew = 1, watch = 0, pause = 1, release = 1, discard = 0, fill = 2, put = 3}

local key, stored, header, identity, life, token, purpose, deadline, watched, minted

local function payload() return string.sub(stored, #header + 2) end

-- The key lasts as long as its entry or its lease, whichever ends later.
local function save(life, lease, lease_end, content)
  local text = identity .. ' ' .. life .. lease .. '\n' .. content
  local expires = string.match(life, ' (.*)')
  if expires == 'never' then return redis.call('SET', key, text) end
  local left = math.max(tonumber(expires), tonumber(lease_end)) - now
  if left <= 0 then return redis.call('DEL', key) end
  return redis.call('SET', key, text, 'PX', string.format(left < 2^31 and '%d' or '%.0f', left))
end

local function hold(token, purpose, lease_end, mark, content)
  save(life, ' ' .. token .. ' ' .. purpose .. ' ' .. lease_end .. mark, lease_end, content)
end

local function wake(ending)
  if watched == '*' then
    redis.pcall('PUBLISH', channel, 'c1 ' .. token .. ' ' .. ending .. ' ' .. string.sub(key, prefix_length + 1))
  end
end

local function change(number, operation, expected, first, second, third, fourth)
  key = KEYS[number]
  stored = fetch(key)
  header = string.sub(stored, 1, math.min((string.find(stored, '\n', 1, true) or 161) - 1, 160))
  identity, life, token, purpose, deadline, watched =
    string.match(header, '^(c1 %x+ %x+) (%w+ %w+) (%x+) (%l+) (%d+)(%*?)$')

  if operation == 'lease' then -- identity, life, purpose, end
    if header ~= expected then return false end
    minted = minted or string.sub(mint(nonce), 1, 13)
    local own = string.format('%s%03x', minted, number)
    identity, life = first, second
    hold(own, third, fourth, '', life == '0 0' and '' or payload())
    wake('lost')
    return own
  elseif token ~= expected then
    return false
  elseif operation == 'fill' or operation == 'put' then -- life, payload, and for a put its notice
    save(first, '', 0, second)
    wake('stored')
    if third then redis.call('PUBLISH', channel, third) end
  elseif operation == 'discard' then
    redis.call('DEL', key)
    wake('discarded')
  elseif operation == 'renew' then -- end
    if purpose ~= 'pause' then hold(token, purpose, first, watched, payload()) end
  elseif operation == 'watch' then
    if purpose ~= 'load' then return false end
    if watched == '' then hold(token, purpose, deadline, '*', payload()) end
  elseif operation == 'pause' then -- end
    hold(token, 'pause', first, '', payload())
    wake('failed')
  elseif operation == 'release' then -- ending
    save(life, '', 0, payload())
    wake(first)
  end
  return token
end

local tokens, at = {}, 5
for number = 1, #KEYS do
  local last = at + 1 + ARITY[ARGV[at]]
  tokens[number] = change(number, unpack(ARGV, at, last))
  at = last + 1
end
return tokens
