"""The plugin for Helion."""
