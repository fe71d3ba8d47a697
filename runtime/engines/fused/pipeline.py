"""The fused engine's host side: batches in, CUDA graphs replayed, results out."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from triton.runtime.errors import OutOfResources

from runtime.arrays import Array, like, namespace, power_of_two
from runtime.bundle import Bundle
from runtime.bundle.config import EncoderDecoderConfig, SequenceConfig, Shortcuts
from runtime.bundle.golden import GOLDEN_FRAMES
from runtime.bundle.manifest import WEIGHTS
from runtime.channels import AnyChannel, Channel
from runtime.channels.table import is_built_in
from runtime.decoding.search import Search
from runtime.engines.base import Pipeline
from runtime.engines.cuda.gpu import Graphs, to_tensor
from runtime.engines.fused.base import TritonEngine, kernel_device
from runtime.engines.fused.interpreter import InterpretedGraphs
from runtime.engines.fused.passes import LinkPasses, Passes
from runtime.engines.fused.settings import Settings
from runtime.engines.fused.shape import Shape
from runtime.engines.fused.weights import PackedWeights
from runtime.engines.fused.workspace import Port, Workspace, bytes_per_slot
from runtime.errors import EngineUnavailableError

MAX_HYPOTHESES = 8192
WORKSPACE_BYTES = 2 << 30


def _unfinished(finished: np.ndarray, passes: int) -> int:
    """Frames that later passes have finished by now still count, or results would depend on timing."""
    if len(finished) == 1:
        return int(not 0 < finished.item() <= passes)
    return int(np.count_nonzero((finished == 0) | (finished > passes)))


class FusedEngine(TritonEngine):
    """An encoder and a decoder, with or without a channel between them."""

    def __init__(self, bundle: Bundle, device: str | None = None, settings: Settings | None = None) -> None:
        super().__init__(kernel_device(device))
        self._bundle = bundle
        self._settings = settings or Settings()

    def pipeline(self, config: SequenceConfig) -> Pipeline:
        return FusedPipeline(self, self._bundle, self._settings)


class FusedPipeline(Pipeline):
    """One workspace, grown to the largest batch so far. Calls from several threads take turns."""

    def __init__(self, engine: FusedEngine, bundle: Bundle, settings: Settings) -> None:
        self.engine = engine
        self.config = bundle.config(EncoderDecoderConfig)
        self._shortcuts = bundle.manifest.shortcuts or Shortcuts()
        self._settings = settings
        self._device = engine.gpu
        self._graphs = Graphs(self._device) if self._device.type == "cuda" else InterpretedGraphs()
        self._shape = Shape.of(self.config, self._settings.overlap and self._graphs.can_overlap)
        self._weights = PackedWeights(bundle.tensors(WEIGHTS), self.config, self._shortcuts, self._shape, self._device)
        frame_bytes = self._shape.span * bytes_per_slot(self._shape, self.config.decoder_layers)
        self._most = min(MAX_HYPOTHESES, power_of_two(WORKSPACE_BYTES // frame_bytes // 2 + 1))
        self._lock = threading.Lock()
        self._grow(1)

    def resident(self, array: Array) -> Array:
        return array  # the kernels read the host's memory directly

    def batch_bucket(self, frames: int, beam: int) -> int:
        if self._device.type == "cpu":
            return GOLDEN_FRAMES  # the interpreter compiles nothing, and is slow
        return min(power_of_two(frames), max(1, self._most // power_of_two(beam)))

    def transmit(self, tokens: Array) -> Array:
        return self._in_chunks(self._transmit, 1, tokens)

    def receive(self, values: Array, lengths: Array, search: Search) -> Array:
        if self.config.source == "tokens":
            return self.send(values, None, search)
        sent = namespace(lengths).arange(values.shape[1], device=lengths.device) < lengths[:, None]
        return self._in_chunks(lambda sent, part: self._decode(sent, part, None, search), search.beam, sent, values)

    def can_send(self, tokens: Array, channel: AnyChannel | None) -> bool:
        return channel is None or is_built_in(channel, Channel)

    def send(self, tokens: Array, channel: Channel | None, search: Search) -> Array:
        return self._in_chunks(lambda sent: self._decode(sent, None, channel, search), search.beam, tokens)

    def _in_chunks(self, work: Callable[..., Array], beam: int, *arrays: Array) -> Array:
        size = max(1, self._most // power_of_two(beam))
        with self._lock:
            try:
                if len(arrays[0]) <= size:
                    return self._graphs.on_device(work, *arrays)
                starts = range(0, len(arrays[0]), size)
                pieces = [self._graphs.on_device(work, *(x[i : i + size] for x in arrays)) for i in starts]
            except OutOfResources as error:
                raise EngineUnavailableError(f"this GPU has too little {error.name} for the fused kernels.") from None
        return namespace(pieces[0]).concat(pieces)

    def _grow(self, hypotheses: int) -> None:
        self._graphs.clear()
        self._room = 0
        self.__dict__.pop("_passes", None)  # frees the old buffers first
        with torch.inference_mode(False):
            space = Workspace(self._shape, self.config.decoder_layers, hypotheses * self._shape.span, self._device)
        kind = LinkPasses if self.config.source == "symbols" else Passes
        self._passes = kind(self.config, self._shortcuts, self._shape, self._weights, space, self._settings)
        self._room, self._settled = hypotheses, True

    def _load(self, tokens: Array, channel: Channel | None, search: Search) -> tuple[Port, int]:
        """Put a batch where `begin` will read it. Returns that port and the batch's bucket."""
        count, length = tokens.shape
        bucket = power_of_two(count)
        if bucket * search.beam > self._room:
            self._grow(bucket * power_of_two(search.beam))
        space = self._passes.space
        if not self._settled:  # the last call left jobs behind
            self._graphs.finish()
            space.tallies.zero_()
        self._settled = False
        space.describe_call(count, channel, search.length_penalty)
        space.finished[:count] = 0
        port, sent = (space.host, space.sent) if isinstance(tokens, np.ndarray) else (space.device, space.device.sent)
        sent[:count, :length] = tokens
        sent[:count, length:] = 0
        return port, bucket

    def _values(self, count: int) -> torch.Tensor:
        return self._passes.space.buffers.signal.view(-1, self._shape.span, self._shape.values)[:count]

    def _transmit(self, tokens: Array) -> Array:
        port, bucket = self._load(tokens, None, Search())

        def work() -> None:
            self._passes.begin(port, bucket)
            self._passes.transmit(bucket)

        self._graphs.run(("transmit", id(port), bucket), work).synchronize()
        return like(self._values(len(tokens))[:, : tokens.shape[1]].clone(), tokens)

    def _decode(self, tokens: Array, values: Array | None, channel: Channel | None, search: Search) -> Array:
        """Decode `values`, or if there are none, what becomes of `tokens` in `channel`."""
        port, bucket = self._load(tokens, channel, search)
        passes = self._passes
        count = len(tokens)
        beam = search.beam
        first, later = self._settings.first_passes, self._settings.later_passes
        if values is not None:
            self._values(count)[:, : values.shape[1]] = to_tensor(values, self._device)
            self._values(count)[:, values.shape[1] :] = 0

        def decode(done: int, more: int, live: int) -> None:
            for turn in range(done + 1, done + more + 1):
                if beam == 1:
                    passes.greedy_pass(port, bucket, live, turn)
                else:
                    passes.beam_pass(port, bucket, live, turn, beam)

        def start() -> None:
            passes.begin(port, bucket)
            if values is None:
                passes.transmit(bucket)
            passes.receive(port, bucket, beam)
            decode(0, first, bucket)

        finished = passes.space.finished[:count]
        event = self._graphs.run(("start", id(port), bucket, beam, values is None), start)
        done, live = first, bucket
        while True:
            # The next graph is queued before this one ends, so the GPU never waits for the host.
            key = id(port), bucket, beam, live, done % 2
            following = self._graphs.run(key, partial(decode, done, later, live))
            event.synchronize()
            unfinished = _unfinished(finished, done)
            if not unfinished:
                break
            event = following
            done = done + later
            live = min(live, max(power_of_two(unfinished), 16))
        self._settled = True
        if port is passes.space.host:
            return passes.space.received[:count, : self.config.max_tokens].copy()
        return like(port.received[:count, : self.config.max_tokens].clone(), tokens)
