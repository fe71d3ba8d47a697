"""Checks of the tokens and frames that a caller gives to a link."""

from runtime.arrays import Array, namespace
from runtime.bundle.config import LinkConfig
from runtime.errors import InputError
from runtime.frames import Frames, named_array, require_frames
from runtime.text.tokens import PAD


def in_vocabulary(ids: Array, config: LinkConfig) -> Array:
    """`ids` as int32 `[frames, positions]`."""
    ids = named_array("ids", ids)
    xp = namespace(ids)
    if ids.ndim != 2:
        raise InputError(f"ids must have shape [frames, positions], not {list(ids.shape)}.")
    if ids.dtype != xp.int32 and not xp.isdtype(ids.dtype, "integral"):
        raise InputError(f"ids must be integers, not {ids.dtype}.")
    if xp.count_nonzero(outside := (ids < 0) | (ids >= config.vocabulary)):
        raise InputError(f"ids holds {int(ids[outside][0])}; the vocabulary is 0 to {config.vocabulary - 1}.")
    return ids if ids.dtype == xp.int32 else xp.astype(ids, xp.int32)


def sendable(ids: Array, config: LinkConfig) -> Array:
    """`ids` as int32, padded at the end only, and at most `max_tokens` wide."""
    ids, most = in_vocabulary(ids, config), config.max_tokens
    xp = namespace(ids)
    sent = ids != PAD
    if xp.count_nonzero(sent[:, 1:] > sent[:, :-1]):
        raise InputError("ids has a 0 before a token. Padding belongs at the end of a frame.")
    if ids.shape[1] <= most:
        return ids
    if xp.any(sent[:, most]):
        raise InputError(f"ids has a frame of more than {most} tokens, BOS and EOS included. Split it.")
    return ids[:, :most]


def token_lengths(frames: Frames, config: LinkConfig) -> Array:
    """Each frame's length in tokens."""
    per_token, most = config.symbols_per_token, config.max_tokens
    lengths = require_frames(frames).lengths // per_token
    if namespace(lengths).any((lengths * per_token != frames.lengths) | (lengths > most)):
        raise InputError(f"lengths must be whole tokens of {per_token} symbols, {most * per_token} at most.")
    return lengths
