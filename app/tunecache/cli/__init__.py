"""The `tunecache` command."""
