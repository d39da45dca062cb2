"""The plugin for Triton's autotuner and its compiled code."""
