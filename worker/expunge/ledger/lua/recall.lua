#!lua flags=no-writes
-- In: key, request. Out: the id that the idempotency key stands for, or 'reused', or false.
return reply(recall(input.key, input.request) or false)
