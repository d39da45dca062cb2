"""Measures how soon a fresh machine has compiled code, with tunecache and with the alternatives."""
