"""The plugin for FlashInfer's autotuner."""
