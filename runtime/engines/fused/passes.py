"""Which kernels make up each step of the link, and on what grid. Nothing here waits for the GPU."""

from typing import Any

import triton.language as tl
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.runtime.errors import OutOfResources

from runtime.bundle.config import EncoderDecoderConfig, LinkConfig, Shortcuts
from runtime.engines.fused import interpreted
from runtime.engines.fused.kernels import channel, frame, output, search, tiled
from runtime.engines.fused.settings import Launch, Settings
from runtime.engines.fused.shape import Shape
from runtime.engines.fused.weights import Embedding, PackedWeights
from runtime.engines.fused.workspace import Port, Workspace

_SMALL = Launch(0, 4, 1)


class Passes:
    """Launches on one workspace. Grids are sized for a `bucket` of frames, of which `live` may be unfinished.

    Passes take turns with the two tallies: `turn` names the one that holds the current pass's jobs.
    """

    def __init__(
        self,
        config: EncoderDecoderConfig,
        shortcuts: Shortcuts,
        shape: Shape,
        weights: PackedWeights,
        space: Workspace,
        settings: Settings,
    ) -> None:
        self.config = config
        self.shortcuts = shortcuts
        self.shape = shape
        self.weights = weights
        self.space = space
        self.settings = settings
        self._pairs = shape.pairs(config.layer.feed_forward)
        self._matrices = weights.blocks, weights.vectors
        self._shortlist = min(shape.blocks(shortcuts.shortlist), weights.vocabulary_blocks) or weights.vocabulary_blocks

    def _launch(self, kernel: Any, grid: tuple[int, ...], launch: Launch, *arguments: object) -> None:
        """Launch with as many of the stages as the GPU has shared memory for."""
        options = {"num_warps": launch.warps, "enable_fp_fusion": True}  # Triton 3.10 turns fusion off by default
        if self.shape.overlap:
            options["launch_pdl"] = True
        stages = (launch.stages,) if "STAGES" in kernel.arg_names else ()
        try:
            kernel[grid](self.space.buffers, *arguments, *stages, self.shape, num_stages=launch.stages, **options)
        except OutOfResources:
            if launch.stages == 1:
                raise
            self._launch(kernel, grid, launch._replace(stages=launch.stages - 1), *arguments)

    def _on_rows(self, kernel: Any, rows: int, *arguments: object, programs: int = 1) -> None:
        launch = self.settings.rows(rows, self.shape)
        self._launch(kernel, (cdiv(rows, launch.tile), programs), launch, *arguments, launch.tile)

    def _on_frames(self, kernel: Any, bucket: int, *arguments: object) -> None:
        frames = 1 if bucket <= 4 else max(1, 512 // self.shape.span)
        self._launch(kernel, (cdiv(bucket, frames),), _SMALL, *arguments, frames)

    def _tallies(self, turn: int) -> tuple[Tensor, Tensor]:
        """The tally of the current pass and that of the next."""
        return self.space.tallies[turn % 2], self.space.tallies[(turn + 1) % 2]

    def frame_tier(self, hypotheses: int) -> bool:
        return self.shape.fits_one_program and hypotheses <= self.settings.frame_jobs

    def begin(self, port: Port, bucket: int) -> None:
        self._on_frames(search.begin, bucket, *self._tallies(0), port, bucket)

    def transmit(self, bucket: int) -> None:
        """From the tokens that `begin` read to the encoder's output."""
        self._tiled_layers(self.space.tallies[0], self.weights.encoder_table, bucket, self.shape.span, 1, False)

    def receive(self, port: Port, bucket: int, beam: int) -> None:
        """From what `transmit` left to the first pass's jobs, which are on turn 1."""
        tally, following = self._tallies(0)
        self._remember(tally, bucket, beam)
        if beam > 1:
            self._launch(search.open_beams, (bucket,), Launch(0, 1, 1), following, tally, beam)
        else:
            self._on_frames(search.accept, bucket, following, tally, port, bucket, *self._windows(bucket), True)

    def _remember(self, tally: Tensor, bucket: int, beam: int) -> None:
        """Fill cross-attention's keys and values. The first drafts stay as `begin` left them: padding."""
        arguments = tally, *self._matrices, self.weights.receiver, self.config.decoder_layers
        self._on_rows(tiled.remember, bucket * self.shape.span, *arguments)

    def greedy_pass(self, port: Port, bucket: int, live: int, turn: int) -> None:
        tally, following = self._tallies(turn)
        least, most = self._windows(live)
        self._decode(tally, live, most, 1)
        rows, blocks = live * most, self.weights.vocabulary_blocks
        if rows <= 256 or self._shortlist == blocks:
            self._best(tally, rows, 0, blocks)
        else:
            self._best(tally, rows, 0, self._shortlist)
            self._best(tally, rows, self._shortlist, blocks)
        self._on_frames(search.accept, bucket, following, tally, port, bucket, least, most, False)

    def beam_pass(self, port: Port, bucket: int, live: int, turn: int, beam: int) -> None:
        tally, following = self._tallies(turn)
        self._decode(tally, live, beam, beam)
        launch = self.settings.top_tokens
        blocks = self.weights.vocabulary_blocks
        wide = next_power_of_2(beam)
        tiles = cdiv(live * beam, launch.tile)
        # One program merges a frame's shares, so their candidates must fit its registers.
        share = cdiv(blocks, max(1, min(128 if tiles <= 4 else 32 if tiles <= 16 else 8, 2048 // wide**2)))
        shares = cdiv(blocks, share)
        vocabulary = self.weights.output_matrix, self.weights.vocabulary
        self._launch(output.top, (tiles, shares), launch, tally, *vocabulary, blocks, beam, share, launch.tile)
        self._launch(search.extend_beams, (bucket,), _SMALL, following, tally, port, beam, shares)

    def _windows(self, live: int) -> tuple[int, int]:
        """The least and the most draft tokens that a pass verifies for a frame.

        Rows cost little until the GPU is busy. From there on only frames whose drafts hold look ahead.
        """
        span, settings = self.shape.span, self.settings
        if self.frame_tier(live):
            return span, span
        least = max(1, settings.busy_rows // 8 // live)
        return min(least, span), min(span, max(settings.window, settings.busy_rows // 2 // live))

    def _best(self, tally: Tensor, rows: int, start: int, end: int) -> None:
        launch = self.settings.logits(rows, self.shape)
        tiles = cdiv(rows, launch.tile)
        share = next_power_of_2(cdiv(tiles * (end - start), self.settings.programs))
        share = min(max(share, 1), 8 if start else 16, next_power_of_2(end - start))
        arguments = (
            tally,
            self.weights.output_matrix,
            self.weights.vocabulary,
            start,
            end,
            start > 0,
            share,
            launch.tile,
        )
        self._launch(output.best, (tiles, cdiv(end - start, share)), launch, *arguments)

    def _decode(self, tally: Tensor, live: int, window: int, beam: int) -> None:
        table = self.weights.decoder_table
        if self.frame_tier(live * beam):
            arguments = table, *self._matrices, self.weights.decoder, self.config.decoder_layers, self._pairs, beam
            self._launch(frame.decode, (live, beam), self.settings.frame, tally, *arguments)
        else:
            self._tiled_layers(tally, table, live, window, beam, True)

    def _tiled_layers(
        self, tally: Tensor, table: Embedding, jobs: int, window: int, beam: int, decoding: bool, coder_pairs: int = 0
    ) -> None:
        """The decoder, or the encoder and any `coder_pairs` of the channel encoder."""
        shape, space = self.shape, self.space
        layers = self.config.decoder_layers if decoding else self.config.encoder_layers
        caches = list(space.cache[:layers]) if decoding else [space.cache[0]] * layers
        rows = jobs * window
        matrix = shape.inner // shape.block
        queries = 8 if window <= 8 else 32 if window > 16 and shape.group == 128 else 16
        launch = self.settings.narrow_attention if queries <= 8 else self.settings.wide_attention
        grid = jobs, cdiv(window, queries), shape.inner // shape.group

        merges = tl.constexpr(matrix) if interpreted() else matrix  # the interpreter loops over constants only

        def attend(cache: Tensor, source: Tensor, causal: bool) -> None:
            arguments = cache, source, source.stride(0), causal, beam, queries, launch.tile
            self._launch(tiled.attention, grid, launch, tally, *arguments)

        block = self.weights.decoder if decoding else 0
        self._on_rows(tiled.enter, rows, tally, caches[0], table, *self._matrices, block, beam)
        for i, cache in enumerate(caches):
            block += 3 * matrix
            attend(cache, cache, decoding)
            if decoding:
                self._on_rows(tiled.between, rows, tally, cache, *self._matrices, block, merges, 0, 1, 0)
                block += 2 * matrix
                attend(cache, space.buffers.memory[:, i], False)
            following = (0, coder_pairs) if i == layers - 1 else (3, 0)
            arguments = caches[min(i + 1, layers - 1)], *self._matrices, block, merges, self._pairs, *following
            self._on_rows(tiled.between, rows, tally, *arguments)
            block += matrix + 2 * self._pairs


class LinkPasses(Passes):
    """With a link's channel encoder, channel and channel decoder between the encoder and the decoder."""

    config: LinkConfig

    def transmit(self, bucket: int) -> None:
        """From the tokens that `begin` read to received values."""
        tally = self.space.tallies[0]
        table = self.weights.encoder_table
        layers = self.config.encoder_layers
        coder_pairs = self.shape.pairs(self.config.channel_encoder_width)
        if self.frame_tier(bucket):
            arguments = tally, table, *self._matrices, layers, self._pairs, coder_pairs
            self._launch(frame.transmit, (bucket,), self.settings.frame, *arguments)
        else:
            self._tiled_layers(tally, table, bucket, self.shape.span, 1, False, coder_pairs)
        self._launch(channel.carry, (bucket,), Launch(0, 8, 1), 256)

    def _remember(self, tally: Tensor, bucket: int, beam: int) -> None:
        """The channel decoder fills the memory, and for greedy search makes the first drafts."""
        rows = bucket * self.shape.span
        shared = beam == 1 and bucket <= 64
        pairs = self.shape.pairs(self.config.channel_decoder_width), self.shape.pairs(self.shortcuts.guess_width)
        drafter = -1 if beam > 1 else int(shared)
        arguments = tally, *self._matrices, self.weights.receiver, self.config.decoder_layers, *pairs, drafter
        self._on_rows(tiled.receive, rows, *arguments, programs=1 + shared)
        if beam == 1:
            self._best(tally, rows, 0, self._shortlist)
