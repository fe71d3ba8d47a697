"""A bundle: a folder with a manifest, weights, a tokenizer, golden outputs and graphs."""

from runtime.bundle.loading import Bundle

__all__ = ["Bundle"]
