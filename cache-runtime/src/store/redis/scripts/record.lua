-- Changes the record at KEYS[1], if it is still as the caller saw it. Gives nil if it is not.
local operation, expected, now, channel, subject = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4], ARGV[5]

local header = string.match(string.sub(stored, 1, 160), '^[^\n]*')
local identity, life, token, purpose, deadline, watched =
  string.match(header, '^(c1 %x+ %x+) (%w+ %w+) (%x+) (%l+) (%d+)(%*?)$')

local function payload() return string.sub(stored, #header + 2) end

-- The key lasts as long as its entry or its lease, whichever ends later.
local function save(life, lease, lease_end, content)
  local text = identity .. ' ' .. life .. lease .. '\n' .. content
  local expires = string.match(life, '%w+$')
  if expires == 'never' then return redis.call('SET', KEYS[1], text) end
  local left = math.max(tonumber(expires), tonumber(lease_end)) - now
  if left <= 0 then return redis.call('DEL', KEYS[1]) end
  return redis.call('SET', KEYS[1], text, 'PX', string.format('%.0f', left))
end

local function hold(token, purpose, lease_end, mark, content)
  save(life, ' ' .. token .. ' ' .. purpose .. ' ' .. lease_end .. mark, lease_end, content)
end

local function wake(ending)
  if watched == '*' then
    redis.pcall('PUBLISH', channel, 'c1 ' .. token .. ' ' .. ending .. ' ' .. subject)
  end
end

if operation == 'lease' then -- nonce, identity, life, purpose, end
  if header ~= expected then return nil end
  local minted = mint(ARGV[6])
  identity, life = ARGV[7], ARGV[8]
  hold(minted, ARGV[9], ARGV[10], '', life == '0 0' and '' or payload())
  wake('lost')
  return minted
end

if token ~= expected then return nil end

if operation == 'renew' then -- end
  if purpose ~= 'pause' then hold(token, purpose, ARGV[6], watched, payload()) end
elseif operation == 'watch' then
  if purpose ~= 'load' then return nil end
  if watched == '' then hold(token, purpose, deadline, '*', payload()) end
elseif operation == 'pause' then -- end
  hold(token, 'pause', ARGV[6], '', payload())
  wake('failed')
elseif operation == 'release' then -- ending
  save(life, '', 0, payload())
  wake(ARGV[6])
elseif operation == 'store' then -- ending, life, payload, and for a put its notice
  save(ARGV[7], '', 0, ARGV[8])
  wake(ARGV[6])
  if ARGV[9] then redis.call('PUBLISH', channel, ARGV[9]) end
end
return token
