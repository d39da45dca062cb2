"""The plugins for PyTorch Inductor."""
