"""Artifacts: lookups, uploads, downloads and clean-up."""
