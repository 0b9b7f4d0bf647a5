"""What every part of Expunge shares: the job model, the layout, the ledger and the HTTP client."""
