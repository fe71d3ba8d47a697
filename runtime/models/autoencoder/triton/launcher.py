"""The host side of the autoencoder's kernel."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from runtime.arrays import Array, power_of_two, resized, to_numpy, to_pairs
from runtime.bundle import Bundle
from runtime.bundle.config import PEAK_VALUE
from runtime.bundle.manifest import GOLDEN, WEIGHTS
from runtime.channels.noise import signed
from runtime.channels.unequalized import RandomMixture, RiceanGain, SymbolChannel, UniformGain
from runtime.engines.fused import interpreted
from runtime.engines.fused.base import TritonEngine, kernel_device
from runtime.errors import ParityError
from runtime.models.autoencoder.adaptation import Call, Trained
from runtime.models.autoencoder.config import FITTED_COMPONENTS, LEAST_PROBABILITY, Config
from runtime.models.autoencoder.gaussians import term_indices
from runtime.models.autoencoder.triton import kernel

_MESSAGES_A_LAUNCH = 1 << 28
_CHECKED_MESSAGES = 250


@dataclass(frozen=True)
class Shape:
    """What the kernel is compiled for. `lanes`, `term_room` and `hidden` are padded."""

    mode: int
    messages: int
    components: int
    symbols: int
    lanes: int
    terms: int
    term_room: int
    hidden: int
    block: int
    peak: float = PEAK_VALUE


def shape_of(config: Config, stage: str) -> Shape:
    weighs = kernel.WEIGH if config.type == "adapt_generative" else kernel.LOOK_UP
    modes = {"decode": kernel.DECODE, "estimate": kernel.TRANSFORM if config.transforms else weighs}
    return Shape(
        modes.get(stage, kernel.CLASSIFY).value,
        config.messages,
        FITTED_COMPONENTS if stage == "classify" else config.components,
        config.symbols,
        power_of_two(config.symbols),
        config.terms,
        power_of_two(config.terms),
        -(-config.hidden // kernel.TILE.value) * kernel.TILE.value,
        256 if config.dimension == 2 else 128,
    )


class Launcher(TritonEngine):
    """Runs the stages, and whole links. The decoder's second layer takes fp16, and all else is fp32."""

    def __init__(self, config: Config, weights: Mapping[str, np.ndarray], gpu: torch.device) -> None:
        super().__init__(gpu)
        self._shapes = {stage: shape_of(config, stage) for stage in ("decode", "estimate", "classify")}
        shape = self._shapes["estimate"]
        first = np.vstack([weights["decoder.hidden.weight"], weights["decoder.hidden.bias"]])
        outputs = max(config.messages, kernel.TILE.value)
        second = resized(resized(weights["decoder.output.weight"].T, shape.hidden), outputs, 0)
        self._outcomes = self._real(weights.get("outcomes", np.zeros((1, 1))))
        self._fixed = (
            self.asarray(resized(np.stack(term_indices(config.dimension)), shape.term_room).astype(np.int32)),
            self._outcomes.argmax(1).float() if shape.mode == kernel.LOOK_UP.value else self._outcomes,
            self._real(resized(first, shape.hidden)),
            self._real(second).half(),
            self._real(resized(weights["decoder.output.bias"], outputs, 0)),
        )
        self._unused = {kind: self._new(1, kind=kind) for kind in (torch.float32, torch.int32, torch.int64)}
        self._laws: WeakKeyDictionary[SymbolChannel, list[Tensor]] = WeakKeyDictionary()

    def run(self, stage: str, **inputs: Tensor) -> Sequence[Tensor]:
        values = inputs.pop("values")
        shape = self._shapes[stage]
        decisions, scores = self._new(len(values)), self._new(len(values), shape.messages, kind=torch.float32)
        self._launch(Call(stage, inputs), len(values), values=values, decisions=decisions, scores=scores)
        if shape.mode == kernel.CLASSIFY.value:
            scores = scores.softmax(1)
        elif shape.mode == kernel.LOOK_UP.value:
            scores = self._outcomes[scores.argmax(1)]
        elif shape.mode == kernel.WEIGH.value:
            scores = scores.exp()
        else:
            return decisions, scores
        return decisions, scores.clamp(min=LEAST_PROBABILITY).log()

    def decide(self, call: Call, values: Array) -> Tensor:
        decisions = self._new(len(values))
        self._launch(call, len(values), values=self.asarray(values), decisions=decisions)
        return decisions

    def send(self, call: Call, channel: SymbolChannel, first: int, messages: Array) -> Tensor:
        """The decisions for int64 `messages`, which the channel numbers from `first`."""
        decisions = self._new(len(messages))
        self._launch(call, len(messages), channel, first, messages=self.asarray(messages), decisions=decisions)
        return decisions

    def count_errors(self, call: Call, channel: SymbolChannel, first: int, count: int) -> int:
        errors, total = self._new(1, kind=torch.int64).zero_(), 0
        for start in range(0, count, _MESSAGES_A_LAUNCH):
            self._launch(call, min(_MESSAGES_A_LAUNCH, count - start), channel, first + start, errors=errors)
            total = int(errors)  # waiting here lets an interrupt through
        return total

    def _new(self, *shape: int, kind: torch.dtype = torch.int32) -> Tensor:
        return torch.empty(shape, dtype=kind, device=self.gpu)

    def _real(self, array: np.ndarray) -> Tensor:
        return self.asarray(array.astype(np.float32))

    def _law(self, channel: SymbolChannel) -> list[Tensor]:
        """Any channel as a gain and a mixture."""
        if channel not in self._laws:
            offsets = np.zeros_like(channel.sent[:, None])
            weights: np.ndarray = np.ones((len(offsets), 1))
            deviations, turn = offsets + channel.deviation, 0.0
            if isinstance(channel, RandomMixture):
                weights = channel.weights
                offsets = channel.offsets
                deviations = channel.deviations
                turn = math.radians(channel.turn_deg)
            law = np.array([channel.direct, channel.scattered, channel.spread, turn])
            arrays = law, channel.sent, weights.cumsum(1), offsets, deviations * math.sqrt(2)
            self._laws[channel] = list(map(self._real, arrays))
        return self._laws[channel]

    def _launch(
        self, call: Call, count: int, channel: SymbolChannel | None = None, first: int = 0, **arrays: Tensor
    ) -> None:
        shape = self._shapes[call.stage]
        (real, whole, long) = self._unused.values()
        ports = {"values": real, "messages": long, "decisions": whole, "scores": real, "errors": long} | arrays
        law = [real] * 5 if channel is None else self._law(channel)
        source = kernel.RECEIVED if channel is None else kernel.IN_TURN if "errors" in arrays else kernel.GIVEN
        tables = call.inputs.get("table", real), call.inputs.get("moves", call.inputs.get("scale", real))
        seed, parts = (0, 1) if channel is None else (signed(channel.seed), law[2].shape[1])
        numbers = count, seed, first, source.value, parts, int("scores" in arrays)
        with torch.cuda.device(self.gpu.index if self.device == "cuda" else -1):
            kernel.link[(-(-count // shape.block),)](
                *ports.values(),
                *law,
                *tables,
                *self._fixed,
                *numbers,
                shape,
                num_warps=4,
                num_stages=1,
                enable_fp_fusion=True,
            )

    def check_channels(self, bundle: Bundle, trained: Trained) -> None:
        """The golden outputs vouch for the receivers. Behind each, the kernel's channels must equal NumPy's."""
        golden = bundle.tensors(GOLDEN)
        points = trained.points
        first = 2**40 + 3
        gain = {"noise_deviation": math.sqrt(trained.mixture.energy() / points.shape[1]) / 3}
        channels = [
            UniformGain(points, 9, 2**63 + 1, iq_imbalance=0.2, **gain),
            RiceanGain(points, 9, 2, **gain),
            RandomMixture(points, 6, 3, turn_deg=10),
        ]
        messages = (first + np.arange(_CHECKED_MESSAGES)) % len(points)
        for stage in self._shapes:
            prefix = f"{stage}.in."
            inputs = {key.removeprefix(prefix): self.asarray(x) for key, x in golden.items() if key.startswith(prefix)}
            if inputs.pop("values", None) is None:
                continue
            call = Call(stage, inputs)
            # The interpreter is slow, and has no compiler to get one receiver's channel wrong.
            for channel in channels[: 1 if interpreted() else None]:
                expected = to_numpy(self.decide(call, to_pairs(channel.carry(messages, first))))
                found = to_numpy(self.send(call, channel, first, messages))
                counted = self.count_errors(call, channel, first, len(messages))
                if (found != expected).mean() > 0.02 or counted != (found != messages).sum():
                    raise ParityError(
                        f"The {self.name} engine's {type(channel).__name__} or its error count is wrong "
                        f"in stage {stage}, so it will not run. Choose another engine."
                    )


def checked_launcher(bundle: Bundle, device: str | None) -> Launcher:
    config = bundle.config(Config)
    weights = bundle.tensors(WEIGHTS)
    launcher = Launcher(config, weights, kernel_device(device))
    launcher.check_channels(bundle, Trained(config, weights))
    return launcher
