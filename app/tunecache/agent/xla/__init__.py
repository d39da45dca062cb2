"""XLA's side of a job. XLA cannot call a remote cache, so the agent keeps directories for it."""
