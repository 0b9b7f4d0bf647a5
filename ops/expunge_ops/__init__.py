"""The `expunge` command, the demo and the local stack."""
