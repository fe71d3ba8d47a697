"""The choice among greedy, speculative and beam search."""

from collections.abc import Callable

from runtime.arrays import Array, namespace, resized
from runtime.bundle.config import SequenceConfig
from runtime.decoding.beam import beam_search
from runtime.decoding.greedy import greedy_search
from runtime.decoding.search import Decoder, Search
from runtime.decoding.speculative import speculative_search
from runtime.text.tokens import EOS


def decode(
    decoder: Decoder,
    config: SequenceConfig,
    source: Array,
    lengths: Array,
    search: Search,
    pass_overhead: int,
    make_draft: Callable[[], Array],
) -> Array:
    """The tokens that `search` finds, int32 `[batch, max_tokens]`.

    Args:
        source: Received values, the encoder's tokens or a prompt, as `config.source` says.
        lengths: `[batch]`, in tokens.
        pass_overhead: The fixed cost of a pass, in tokens. At 0, no draft is worth verifying.
        make_draft: Gives a token for each position of the received values.
    """
    xp = namespace(source)
    columns = xp.arange(config.max_tokens, device=source.device)
    if config.source == "prompt":  # its last token, repeated, is the draft
        draft = source[:, xp.where(columns < source.shape[1], columns, -1)]
        return speculative_search(decoder, draft, pass_overhead, source.shape[1])
    if config.source == "symbols" and search.beam == 1 and pass_overhead:
        draft = xp.where(columns >= lengths[:, None] - 1, EOS, resized(make_draft(), config.max_tokens))
        return speculative_search(decoder, draft, pass_overhead)
    blank = xp.zeros((len(source), config.max_tokens), dtype=xp.int32, device=source.device)
    if search.beam > 1:
        return beam_search(decoder, blank, search.beam, search.length_penalty)
    return greedy_search(decoder, blank)
