"""The plugin for FlashInfer's autotuner and its JIT modules."""
