"""The side that runs on build machines."""
