"""The rules of the cache, one module for each feature."""
