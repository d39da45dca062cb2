"""Adapters that share the tuning results of Triton, Inductor and Helion."""
