"""A machine's copy of a namespace's entries, which the agent and `pull` keep up to date."""
