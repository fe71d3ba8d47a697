"""The output layer, ordered so that most of it can be skipped without changing a result.

A token's logit is at most its bias plus the length of its row times the length of the hidden state.
With the longest rows first, one bound covers all later tokens; once the best logit so far passes
it, they cannot win. This pays where weight decay has shrunk the rows of rare tokens.
"""

import math
from typing import NamedTuple

import numpy as np

from runtime.decoding.search import MAX_BEAM

NO_MASS = -1e30


class SortedVocabulary(NamedTuple):
    """`reach[i]` and `ceiling[i]` are the longest row and the largest bias from place `i` on.

    `left_out` is the log of the summed exponentials of the tokens that are not listed.
    """

    ids: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    reach: np.ndarray
    ceiling: np.ndarray
    left_out: float


def sort_vocabulary(weight: np.ndarray, bias: np.ndarray, centre: bool) -> SortedVocabulary:
    """Sort the rows of `weight[vocabulary, width]` by falling length.

    Centring subtracts the median row, which shifts all of a position's logits alike and so changes
    no probability. Tokens that never occurred in training often share that very row and one bias.
    Their logit is then a constant, and a search needs no more of them than its beam is wide.
    """
    weight = weight.astype(np.float32)
    bias = bias.astype(np.float32)
    if centre:
        weight -= np.median(weight, axis=0)
    lengths = np.linalg.norm(weight, axis=1)
    blank = np.flatnonzero(~weight.any(axis=1))
    surplus = blank[np.argsort(-bias[blank], kind="stable")][MAX_BEAM:]
    left_out = float(np.logaddexp.reduce(bias[surplus].astype(np.float64), initial=NO_MASS))
    lengths[surplus] = -math.inf
    ids = np.argsort(-lengths, kind="stable")[: len(bias) - len(surplus)].astype(np.int32)
    ceiling = np.maximum.accumulate(bias[ids][::-1])[::-1]
    # The slack covers rounding, in fp16 too.
    return SortedVocabulary(ids, weight[ids], bias[ids], lengths[ids] * 1.01, ceiling + 0.01, left_out)
