"""Launch settings. Every default here has run on an H100; `python -m bench tune` times the others."""

from dataclasses import dataclass
from typing import NamedTuple

from runtime.engines.fused.shape import Shape

_FEW_ROWS = 4096


class Launch(NamedTuple):
    """`tile` is a program's rows, or for attention its keys. Stages give way on a smaller GPU."""

    tile: int
    warps: int
    stages: int


@dataclass(frozen=True)
class Settings:
    """How each kernel is launched, and where the engine changes its way of working.

    Attributes:
        frame_jobs: The most hypotheses that the frame tier takes.
        busy_rows: From this many rows a pass is bound by arithmetic and no longer by latency.
        window: The most draft tokens that a busy pass verifies for a frame.
        programs: How many programs the output layer aims to spread over.
        first_passes: Passes in the graph that starts a call.
        later_passes: Passes in each graph after it.
        overlap: Whether a kernel may launch while the one before it runs, where the GPU allows it.
    """

    frame: Launch = Launch(32, 8, 3)
    few_rows: Launch = Launch(32, 8, 3)
    some_rows: Launch = Launch(64, 4, 3)
    many_rows: Launch = Launch(128, 8, 3)
    few_logits: Launch = Launch(64, 4, 2)
    many_logits: Launch = Launch(128, 8, 3)
    top_tokens: Launch = Launch(64, 4, 2)
    narrow_attention: Launch = Launch(32, 4, 1)
    wide_attention: Launch = Launch(32, 8, 1)
    frame_jobs: int = 256
    busy_rows: int = 65536
    window: int = 8
    programs: int = 512
    first_passes: int = 3
    later_passes: int = 4
    overlap: bool = True

    def rows(self, rows: int, shape: Shape) -> Launch:
        """For a kernel that holds `rows` of the residual stream in all."""
        if shape.lanes > 128 or rows <= _FEW_ROWS:
            return self.few_rows
        return self.some_rows if rows <= self.busy_rows else self.many_rows

    def logits(self, rows: int, shape: Shape) -> Launch:
        return self.few_logits if rows <= 256 or shape.lanes > 128 else self.many_logits
