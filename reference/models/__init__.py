"""A package for each model, with its network and its training."""
