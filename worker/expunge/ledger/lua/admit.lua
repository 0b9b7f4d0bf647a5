#!lua flags=allow-oom
-- In: id of an accepted batch. Out: whether it has more rows to turn into jobs.
return reply(admit(input.id))
