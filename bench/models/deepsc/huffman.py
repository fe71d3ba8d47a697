"""A Huffman code over tokens, for whole batches."""

import heapq

import numpy as np

from runtime.text.tokens import EOS, PAD

_UNSEEN = 0.5  # added to each token's count, so that all have a code word


class Huffman:
    """Codes the ids from 3 to `vocabulary - 1`, by their frequency in `tokens`.

    Nodes are numbered from the leaves, which are the ids themselves, to the root.
    """

    def __init__(self, tokens: np.ndarray, vocabulary: int) -> None:
        counts = np.zeros(vocabulary)
        np.add.at(counts, tokens[tokens > EOS], 1)
        heap = [(count + _UNSEEN, token) for token, count in enumerate(counts.tolist()) if token > EOS]
        heap += [(0.0, PAD)] * (len(heap) == 1)  # a lone token still needs one bit
        heapq.heapify(heap)
        children = [(PAD, PAD)] * vocabulary
        while len(heap) > 1:
            (first, zero), (second, one) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (first + second, len(children)))
            children.append((zero, one))
        words = [0] * len(children)
        lengths = [0] * len(children)
        for node in reversed(range(vocabulary, len(children))):
            for bit, child in enumerate(children[node]):
                words[child] = 2 * words[node] + bit
                lengths[child] = lengths[node] + 1
        self._children, self._words = np.array(children), np.array(words[:vocabulary], np.int64)
        self.lengths = np.array([0] * (EOS + 1) + lengths[EOS + 1 : vocabulary])

    def encode(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bits `[frames, most]`, zero past each frame's count, and those counts. BOS, EOS and padding take no bits."""
        sizes = self.lengths[tokens]
        counts = sizes.sum(1)
        sizes = sizes.ravel()
        behind = np.repeat(np.cumsum(sizes), sizes) - np.arange(counts.sum()) - 1
        bits = np.zeros((len(tokens), counts.max(initial=0)), np.uint8)
        bits[np.arange(bits.shape[1]) < counts[:, None]] = np.repeat(self._words[tokens].ravel(), sizes) >> behind & 1
        return bits, counts

    def decode(self, bits: np.ndarray, counts: np.ndarray, most: int) -> np.ndarray:
        """int32 `[frames, most]` without BOS and EOS. Any bits decode: an unfinished word at the end is dropped."""
        root = len(self._children) - 1
        leaves = len(self.lengths)
        tokens = np.zeros((len(bits), most), np.int32)
        nodes = np.full(len(bits), root)
        filled = np.zeros(len(bits), np.int64)
        for place, column in enumerate(bits.T):
            nodes = self._children[nodes, column]
            rows = np.flatnonzero((nodes < leaves) & (place < counts) & (filled < most))
            tokens[rows, filled[rows]] = nodes[rows]
            filled[rows] += 1
            nodes[nodes < leaves] = root
        return tokens
