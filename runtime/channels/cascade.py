"""Channels one after another."""

import copy

import numpy as np

from runtime.channels.base import AnyChannel, BaseChannel, carry, require_channel
from runtime.frames import Frames


class Cascade:
    """Channels one after another, such as `Cascade(Quantizer(6), AWGN(10))`. A stage of `None` is left out.

    Stages draw independently: one whose seed an earlier stage has is replaced by a copy with a seed derived from it.
    """

    def __init__(self, *stages: AnyChannel | None) -> None:
        self.stages: list[AnyChannel] = []
        for stage in stages:
            if type(stage) is Cascade:
                self.stages += stage.stages
            elif stage is not None:
                self.stages.append(require_channel(stage))
        seeds: set[int] = set()
        for place, stage in enumerate(self.stages):
            if isinstance(stage, BaseChannel):
                if stage.seed in seeds:
                    self.stages[place] = stage = copy.copy(stage)
                    stage.seed = int(np.random.SeedSequence([stage.seed, place]).generate_state(1, np.uint64)[0])
                seeds.add(stage.seed)

    def __repr__(self) -> str:
        return f"Cascade({', '.join(map(repr, self.stages))})"

    def __call__(self, frames: Frames) -> Frames:
        for stage in self.stages:
            frames = carry(stage, frames)
        return frames
