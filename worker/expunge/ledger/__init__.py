"""The ledger in Redis: the one record of every job, batch and audit entry.

`intake` and `reading` are the API's side, `claims` the workers'. Each state change is one script in `lua/`.
"""
