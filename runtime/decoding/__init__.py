"""Greedy, speculative and beam search, and the KV cache that they run on."""
