"""The plugin for JAX."""
