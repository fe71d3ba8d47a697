"""Writing a model to a bundle, and reading it back into PyTorch."""
