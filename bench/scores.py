"""The documented home of `score_texts`."""

from bench.metrics.text import score_texts

__all__ = ["score_texts"]
