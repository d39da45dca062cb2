"""Tables and queries, and the Redis and memory tiers."""
