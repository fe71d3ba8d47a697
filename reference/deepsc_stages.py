"""DeepSC's stages."""

from collections.abc import Mapping

from torch import Tensor

from reference.deepsc import DeepSC, GuessHead
from reference.output import output_layer
from reference.stages import Stage
from reference.transformer import Entries, additive_mask, prefix_mask
from runtime.engines.base import UPDATED


def deepsc_stages(model: DeepSC, shortlist: int = 0) -> dict[str, Stage]:
    """`memory_i` and `cache_i` are the keys (even `i`) and values of decoder layer `i // 2`."""
    config, layer = model.config, model.config.layer
    output = output_layer(model.output, shortlist)
    memories, caches = ([f"{kind}_{i}" for i in range(2 * config.decoder_layers)] for kind in ("memory", "cache"))

    def entries(tensors: Mapping[str, Tensor], names: list[str]) -> list[Entries]:
        return [Entries(tensors[k], tensors[v]) for k, v in zip(names[::2], names[1::2], strict=True)]

    def transmit(tokens: Tensor) -> tuple[Tensor, ...]:
        return (model.transmit(tokens),)

    def receive(symbols: Tensor) -> tuple[Tensor, ...]:
        hidden = model.memory(symbols)
        memory = model.decoder.memory_entries(hidden, symbols.shape[0])
        return hidden, *(tensor for pair in memory for tensor in pair)

    def guess(hidden: Tensor, symbols: Tensor) -> tuple[Tensor, ...]:
        if model.guess is not None:
            hidden = model.guess(hidden, GuessHead.windows(symbols))
        return (output.guess(hidden).reshape(symbols.shape[0], -1),)

    def advance(
        tokens: Tensor, positions: Tensor, slots: Tensor, visible: Tensor, lengths: Tensor, **state: Tensor
    ) -> Tensor:
        memory, cache = entries(state, memories), entries(state, caches)
        masks = additive_mask(visible, model.dtype), prefix_mask(lengths, memory[0].keys.shape[2], model.dtype)
        return model.decoder(tokens, positions, masks[0], memory, masks[1], cache, slots)

    def decode(**inputs: Tensor) -> tuple[Tensor, ...]:
        return output.pick(advance(**inputs)).reshape(inputs["tokens"].shape), *(inputs[name] for name in caches)

    def extend(**inputs: Tensor) -> tuple[Tensor, ...]:
        batch, beam = inputs["tokens"].shape
        ranked = (x.reshape(batch, beam, beam) for x in output.rank(advance(**inputs), beam))
        return *ranked, *(inputs[name] for name in caches)

    updated = tuple(UPDATED + name for name in caches)
    symbols, hidden = ("batch", "length", 2 * config.symbols_per_token), ("rows", layer.width)
    decode_inputs: dict[str, tuple[str | int, ...]] = {
        **dict.fromkeys(("tokens", "positions", "slots"), ("batch", "window")),
        "visible": ("batch", "window", "cached"),
        "lengths": ("batch",),
        **dict.fromkeys(memories, ("batch", layer.heads, "length", layer.head_width)),
        **dict.fromkeys(caches, ("batch", layer.heads, "cached", layer.head_width)),
    }
    return {
        "transmit": Stage(transmit, {"tokens": ("batch", "length")}, ("symbols",)),
        "receive": Stage(receive, {"symbols": symbols}, ("hidden", *memories)),
        "guess": Stage(guess, {"hidden": hidden, "symbols": symbols}, ("words",)),
        "decode": Stage(decode, decode_inputs, ("words", *updated)),
        "extend": Stage(extend, decode_inputs, ("log_probabilities", "words", *updated)),
    }
