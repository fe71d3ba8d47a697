"""DeepSC's stages."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor

from reference.deepsc import DeepSC, GuessHead
from reference.output import OutputLayer, output_layer
from reference.stages import Axes, Stage
from reference.transformer import Entries, additive_mask, prefix_mask
from runtime.engines.base import PRUNED, UPDATED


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
        return hidden.reshape(*symbols.shape[:2], layer.width), *(tensor for pair in memory for tensor in pair)

    def guess(hidden: Tensor, symbols: Tensor) -> tuple[Tensor, ...]:
        hidden = hidden.reshape(-1, layer.width)
        if model.guess is not None:
            hidden = model.guess(hidden, GuessHead.windows(symbols))
        return (output.guess(hidden).reshape(symbols.shape[0], -1),)

    def advance(
        tokens: Tensor, positions: Tensor, slots: Tensor, visible: Tensor, lengths: Tensor, **state: Tensor
    ) -> Tensor:
        memory, cache = entries(state, memories), entries(state, caches)
        masks = additive_mask(visible, model.dtype), prefix_mask(lengths, memory[0].keys.shape[2], model.dtype)
        return model.decoder(tokens, positions, masks[0], memory, masks[1], cache, slots)

    def decode(output: OutputLayer, **inputs: Tensor) -> tuple[Tensor, ...]:
        return output.pick(advance(**inputs)).reshape(inputs["tokens"].shape), *(inputs[name] for name in caches)

    def extend(**inputs: Tensor) -> tuple[Tensor, ...]:
        batch, beam = inputs["tokens"].shape
        ranked = (x.reshape(batch, beam, beam) for x in output.rank(advance(**inputs), beam))
        return *ranked, *(inputs[name] for name in caches)

    frame, window = ("batch", "length"), ("batch", "window")
    symbols: dict[str, Axes] = {"symbols": (*frame, 2 * config.symbols_per_token)}
    hidden: dict[str, Axes] = {"hidden": (*frame, layer.width)}
    memory: dict[str, Axes] = dict.fromkeys(memories, ("batch", layer.heads, "length", layer.head_width))
    cache: dict[str, Axes] = dict.fromkeys(caches, ("batch", layer.heads, "cached", layer.head_width))
    updated = {UPDATED + name: axes for name, axes in cache.items()}
    step: dict[str, Axes] = {
        **dict.fromkeys(("tokens", "positions", "slots"), window),
        "visible": (*window, "cached"),
        "lengths": ("batch",),
        **memory,
        **cache,
    }
    ranked: dict[str, Axes] = dict.fromkeys(("log_probabilities", "words"), (*window, "window"))
    stages = {
        "transmit": Stage(transmit, {"tokens": frame}, symbols),
        "receive": Stage(receive, symbols, hidden | memory),
        "guess": Stage(guess, hidden | symbols, {"words": frame}),
        "decode": Stage(partial(decode, OutputLayer(model.output)), step, {"words": window, **updated}),
        "extend": Stage(extend, step, ranked | updated),
    }
    if shortlist:
        stages["decode" + PRUNED] = stages["decode"]._replace(function=partial(decode, output))
    return stages
