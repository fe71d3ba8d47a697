"""Engines that run a model's stages, and the choice among engines."""
