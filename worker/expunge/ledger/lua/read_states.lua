#!lua flags=no-writes
-- In: ids. Out: each job's state, hidden replays too, or null.
local states = {}
for i, id in ipairs(input.ids) do states[i] = load(id, 'state').state or cjson.null end
return reply(states)
