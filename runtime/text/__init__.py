"""Text to frames of tokens and back: tokenizers, framing, and reading corpora."""
