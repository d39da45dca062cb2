"""What the agent and the plugins both know. The agent imports no other part of the plugins."""
