"""The output layer as the stages use it. It returns the best tokens, never all logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference.nn.transformer import MASK_VALUE
from runtime.decoding.vocabulary import sort_vocabulary

BLOCK = 64  # tokens are scored in whole blocks, and one block holds the widest beam


def _in_blocks(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The layer, filled up with tokens that never win."""
    if not (missing := -len(bias) % BLOCK):
        return weight, bias
    return functional.pad(weight, (0, 0, 0, missing)), functional.pad(bias, (0, missing), value=MASK_VALUE)


class OutputLayer:
    """Scores every token for `hidden[rows, width]`."""

    def __init__(self, layer: nn.Linear) -> None:
        self._all = _in_blocks(layer.weight, layer.bias)
        self._last = layer.out_features - 1

    def draft(self, hidden: Tensor) -> Tensor:
        """A token that is likely to be each row's best."""
        return self.pick(hidden)

    def pick(self, hidden: Tensor) -> Tensor:
        """Each row's best token."""
        return functional.linear(hidden, *self._all).argmax(1).int()

    def rank(self, hidden: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The log-probabilities and ids of each row's `count` best tokens."""
        scores, places = functional.linear(hidden, *self._all).float().log_softmax(1).topk(count)
        return scores, places.clamp_max(self._last).int()


class PrunedOutputLayer(OutputLayer):
    """The same results from `sort_vocabulary`: each tier of tokens is scored only for rows that may need it."""

    def __init__(self, layer: nn.Linear, shortlist: int) -> None:
        self._sorted = ordered = sort_vocabulary(
            layer.weight.float().numpy(force=True), layer.bias.float().numpy(force=True), True
        )
        self._ids = functional.pad(torch.tensor(ordered.ids, device=layer.weight.device), (0, BLOCK))

        def part(start: int, end: int) -> tuple[Tensor, Tensor]:
            return _in_blocks(*(torch.tensor(x[start:end]).to(layer.weight) for x in (ordered.weight, ordered.bias)))

        self._starts = [n for n in (0, shortlist // 2, shortlist, 3 * shortlist // 2) if n < len(ordered.ids)]
        self._tiers = [part(*ends) for ends in zip(self._starts, [*self._starts[1:], len(ordered.ids)], strict=True)]
        self._likely, self._all = part(0, 3 * shortlist // 4), part(0, len(ordered.ids))

    def draft(self, hidden: Tensor) -> Tensor:
        return self._ids.gather(0, functional.linear(hidden, *self._likely).argmax(1))

    def pick(self, hidden: Tensor) -> Tensor:
        best, place = functional.linear(hidden, *self._tiers[0]).max(1)
        lengths = (hidden.float() * hidden.float()).sum(1).sqrt()
        for start, tier in zip(self._starts[1:], self._tiers[1:], strict=True):
            bound = lengths * float(self._sorted.reach[start]) + float(self._sorted.ceiling[start])
            rows = (bound >= best).nonzero().flatten()
            logit, other = functional.linear(hidden.index_select(0, rows), *tier).max(1)
            found = best.scatter(0, rows, logit)
            place = torch.where(found > best, place.scatter(0, rows, other + start), place)
            best = best.maximum(found)
        return self._ids.gather(0, place)

    def rank(self, hidden: Tensor, count: int) -> tuple[Tensor, Tensor]:
        logits = functional.linear(hidden, *self._all).float()
        best, places = logits.topk(count)
        listed = best[:, :1] - logits.log_softmax(1).gather(1, places[:, :1])
        total = listed + functional.softplus(self._sorted.left_out - listed)
        return best - total, functional.embedding(places, self._ids[:, None])[:, :, 0]


def output_layer(layer: nn.Linear, shortlist: int) -> OutputLayer:
    return PrunedOutputLayer(layer, shortlist) if shortlist else OutputLayer(layer)
