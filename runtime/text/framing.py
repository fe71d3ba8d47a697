"""Cutting texts' token ids into frames, and joining them again."""

import numpy as np

from runtime.text.tokens import BOS, EOS


def split(ids: np.ndarray, counts: np.ndarray, max_tokens: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames `[frames, longest]` with BOS and EOS, and the text that each is part of.

    A text that is too long is shared evenly among as few frames as will hold it. An empty text
    gets one frame of padding.
    """
    parts = np.maximum(-(-counts // (max_tokens - 2)), 1)
    text_index = np.repeat(np.arange(len(counts), dtype=np.int32), parts)
    place = np.arange(len(text_index)) - (np.cumsum(parts) - parts)[text_index]
    share, extra = np.divmod(counts, parts)
    sizes = share[text_index] + (place < extra[text_index])
    tokens = np.zeros((len(sizes), sizes.max(initial=0) + 2), np.int32)
    tokens[:, 1:][np.arange(tokens.shape[1] - 1) < sizes[:, None]] = ids
    sent = np.flatnonzero(sizes)
    tokens[sent, 0] = BOS
    tokens[sent, sizes[sent] + 1] = EOS
    return tokens, text_index


def join(tokens: np.ndarray, text_index: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `split`: one text for each distinct index, in rising order of index."""
    if text_index is None:
        return tokens[tokens > EOS], (tokens > EOS).sum(1)
    order = np.argsort(text_index, kind="stable")
    ids, sizes = join(tokens[order], None)
    return ids, np.add.reduceat(sizes, np.flatnonzero(np.diff(text_index[order], prepend=-1)))
