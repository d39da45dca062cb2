"""Artifacts: lookups, transfers, admission and clean-up."""
