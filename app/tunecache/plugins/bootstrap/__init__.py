"""Turns the plugins on as Python starts. Every Python of a job loads this, so it imports next to nothing."""
