"""The HTTP API, which records jobs and reads the ledger. It never touches a store."""
