"""Compiled code: its lookups, downloads and uploads."""
