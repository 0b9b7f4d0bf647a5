#!lua flags=allow-oom
-- Queues replays for an operator, and keeps their counters alive.
-- In: run, ids of ended jobs. Out: the run's counters before this call.
local counters = hash(P .. 'replay:' .. input.run)
if input.ids[1] and call('SET', P .. 'replayed:' .. input.run .. ':' .. input.ids[1], 1, 'NX', 'EX', 30) then
  for _, id in ipairs(input.ids) do replay(id, input.run) end
end
add('replay:' .. input.run, 'total', 0)
ring('bulk')
return reply(counters)
