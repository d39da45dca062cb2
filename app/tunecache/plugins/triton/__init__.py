"""The plugin for Triton's autotuner."""
