-- Takes a permit from the window at KEYS[1]. Gives 0, or the milliseconds until there are new ones.
local stored = fetch(KEYS[1])
local permits, now, per = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local used, ends = string.match(stored, '^r1 (%d+) (%d+)$')
used, ends = tonumber(used), tonumber(ends)
if not used or ends <= now then used, ends = 0, now + per end
if used >= permits then return ends - now end
redis.call('SET', KEYS[1], string.format('r1 %.0f %.0f', used + 1, ends), 'PX', string.format('%.0f', ends - now))
return 0
