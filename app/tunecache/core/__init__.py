"""Keys, entries, limits and errors. No I/O, and the standard library only."""
