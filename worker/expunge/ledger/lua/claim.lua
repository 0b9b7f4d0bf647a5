#!lua flags=allow-oom
-- Leases ready owners of a lane to one task, with the first of their jobs.
-- In: token (which starts with the worker and the lane), worker, its processes, lane, lease (ms), budget, weights (by
-- kind), ring. Out: the jobs, each owner's in order.
local FEW = 32 -- owners; fewer are not worth a transaction of their own
local BRISK = 100 -- ms; a task that took or renewed its lease this lately is not stuck
local FIELDS = {'v', 'spec', 'state', 'attempts', 'at', 'batch', 'of', 'result', 'kind', 'owner', 'n', 'hidden',
  'mates', 'progress', 'strain', 'crashes', 'paused', 'lengthy'}
local lease, ready = P .. 'lease:' .. input.token, P .. 'ready:' .. input.lane

local function with_original(job)
  if job.of then job.original = load(job.of, 'result', 'trails', 'trail:0') end
  return job
end

-- A job that was in a group which crashed or failed goes into a smaller one, and then alone.
-- A lengthy one always goes alone, also after a retry, which starts with no strain.
local function weight(job)
  local strain = tonumber(job.strain or 0)
  return (strain >= 2 or job.lengthy) and input.budget or input.weights[job.kind] * (strain == 1 and 8 or 1)
end

local jobs, ids, left = {}, {}, input.budget
local repeated = call('GET', lease)
if repeated then
  for i, id in ipairs(cjson.decode(repeated)) do
    jobs[i] = with_original(load(id, unpack(FIELDS)))
    jobs[i].resumed = true
  end
  return reply(jobs)
end

-- One process is kept free of bulk work.
local slots = input.lane == 'bulk' and math.max(1, input.processes - 1) or input.processes
local peers, brisk, waiting = input.worker .. '/' .. input.lane .. '/', 0, call('ZCARD', ready)
local leases = call('ZRANGE', P .. 'leases', now, '+inf', 'BYSCORE', 'WITHSCORES')
for i = 1, #leases, 2 do
  if leases[i]:sub(1, #peers) == peers then
    slots = slots - 1
    if leases[i + 1] - input.lease > now - BRISK then brisk = brisk + 1 end
  end
end
-- A few jobs are left to two tasks that will be back at once: a third small group costs more than it gains. Should
-- both turn out slow, the sweep rings again.
if slots <= 0 or brisk >= 2 and waiting < FEW then return reply(jobs) end
-- The idle processes share what is ready, so that one works while another waits for a store.
local share = math.min(input.budget, math.max(FEW, math.ceil(waiting / slots)))

-- Jobs of one owner go together only if they are `mates`: kinds whose order the plan can keep within a transaction.
local function take_from(owner)
  local previous
  for place = 0, input.budget do
    local id = call('ZRANGE', P .. 'queue:' .. owner, place, place)[1]
    local job = id and load(id, unpack(FIELDS))
    if not job or previous and (not job.mates or job.mates ~= previous.mates) then break end
    if #jobs > 0 and weight(job) > left then break end
    job.resumed = job.attempts ~= '0'
    if job.paused then call('HDEL', P .. 'job:' .. id, 'paused') else job.attempts = job.attempts + 1 end
    move(job, 'running', 'attempts', job.attempts)
    job.state = 'running'
    left, previous, jobs[#jobs + 1], ids[#ids + 1] = left - weight(job), job, with_original(job), id
  end
  return previous
end

for _, owner in ipairs(call('ZRANGE', ready, 0, share - 1)) do
  if not take_from(owner) then break end
  call('ZREM', ready, owner)
  call('SADD', P .. 'held', owner)
end
if #jobs > 0 then
  call('SET', lease, cjson.encode(ids))
  call('ZADD', P .. 'leases', now + input.lease, input.token)
  if input.ring or slots > 1 then ring(input.lane) end
end
return reply(jobs)
