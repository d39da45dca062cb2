"""What all plugins need: the connection to the agent, results, reports and keys."""
