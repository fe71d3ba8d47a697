"""What a recording tells besides its samples, and how the samples are cut into frames."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from runtime.bundle.config import LinkConfig
from runtime.errors import InputError, RecordingWarning
from runtime.frames import Frames
from runtime.io.arrayfiles import MAX_ARRAY_BYTES

MAX_FRAMES = 500_000


class Layout(NamedTuple):
    """The identity of the model, and for each frame its first sample in a stream, its length and its text.

    `unlisted` holds the texts of which the metadata has lost a frame.
    """

    model: str
    starts: np.ndarray
    lengths: np.ndarray
    text_index: np.ndarray
    unlisted: tuple[int, ...] = ()

    @property
    def end(self) -> int:
        """The number of the first sample behind all frames."""
        return int(np.max(self.starts + self.lengths))


def back_to_back(model: str, lengths: np.ndarray, text_index: np.ndarray | None) -> Layout:
    index = np.arange(len(lengths)) if text_index is None else text_index
    return Layout(model, np.cumsum(lengths, dtype=np.int64) - lengths, lengths, index)


def no_layout(path: Path, reason: str, contents: str = "") -> InputError:
    return InputError(
        f"{path} does not tell its model and its frames' lengths: {reason}. "
        f"Give the recording that was transmitted as the layout (--layout). {contents}".rstrip()
    )


def require_count(path: Path, frames: int, longest: int = 0) -> None:
    most = min(MAX_FRAMES, MAX_ARRAY_BYTES // (8 * max(longest, 1)))
    if frames > most:
        raise InputError(f"{path}: a recording holds at most {most:,} frames. Use several.")


def require_fit(path: Path, layout: Layout, identity: str, config: LinkConfig) -> None:
    """Refuse a layout that this model cannot have transmitted."""
    if layout.model != identity:
        raise InputError(
            f"{path} was made with another model ({layout.model[:12]}) than this one ({identity[:12]}). "
            "Receive it with the bundle that transmitted it."
        )
    per_token, lengths = config.symbols_per_token, layout.lengths
    if (bad := (lengths % per_token != 0) | (lengths > per_token * config.max_tokens)).any():
        raise InputError(
            f"{path}: lengths must be whole tokens of {per_token} symbols, {per_token * config.max_tokens} at most, "
            f"but frame {bad.argmax()} has {lengths[bad][0]}."
        )
    if not lengths.any():
        raise InputError(f"{path} holds no symbols.")
    require_count(path, len(lengths), int(lengths.max()))
    starts = layout.starts[lengths > 0]
    ends = (layout.starts + lengths)[lengths > 0]
    if (overlaps := starts[1:] < ends[:-1]).any():
        first = overlaps.argmax()
        raise InputError(
            f"{path}: a frame starts at sample {starts[first + 1]:,}, before the last one ends at {ends[first]:,}."
        )


def cut(path: Path, samples: np.ndarray, layout: Layout) -> Frames:
    """The whole frames in `samples`: a stream, or a row for each frame. Warnings name the rest."""
    width = int(layout.lengths.max())
    if samples.ndim == 1:
        whole = (layout.starts + layout.lengths <= len(samples)) & (layout.starts >= 0)
    else:
        whole = np.arange(len(layout.lengths)) < len(samples)
    starts = layout.starts[whole]
    lengths = layout.lengths[whole]
    text_index = layout.text_index[whole]
    if not lengths.any():
        raise InputError(f"{path} is cut short: it holds none of its {len(whole):,} frames whole.")
    if samples.ndim == 1:
        rows = np.zeros((len(lengths), width), np.complex64)
        for row, start, length in zip(rows, starts.tolist(), lengths.tolist(), strict=True):
            row[:length] = samples[start : start + length]
    else:
        rows = samples[:, :width]
    try:
        frames = Frames(rows, lengths, text_index)
        frames = frames.with_symbols(frames.finite_symbols())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    silent = (lengths > 0) & ~frames.symbols.any(axis=1)
    if np.array_equal(silent, lengths > 0):
        raise InputError(f"{path} holds no signal: every sample of its frames is 0.")
    if not whole.all():
        losses = _losses(layout, layout.text_index[~whole], text_index)
        warn(f"{path} is cut short: it holds {whole.sum():,} of {len(whole):,} frames whole.{losses}")
    kept = text_index[(lengths > 0) & ~silent]
    if layout.unlisted:
        warn(f"{path} has frames with no annotation, which were left out.{_losses(layout, layout.unlisted, kept)}")
    if silent.any():
        losses = _losses(layout, text_index[silent], kept)
        warn(f"{path} holds only zeros in {silent.sum():,} of {len(frames):,} frames, which were left out.{losses}")
    return Frames(frames.symbols, np.where(silent, 0, lengths), text_index)


def warn(message: str) -> None:
    warnings.warn(message, RecordingWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def _losses(layout: Layout, lost: ArrayLike, kept: ArrayLike) -> str:
    """Names the texts that have `lost` frames, counted from 1. One that has also `kept` some is incomplete."""
    texts = np.unique(layout.text_index)
    kinds = {"Incomplete": np.intersect1d(lost, kept), "Missing": np.setdiff1d(lost, kept)}
    return "".join(
        f" {kind}: {_ranges(np.searchsorted(texts, found) + 1)} of {len(texts):,}."
        for kind, found in kinds.items()
        if len(found)
    )


def _ranges(numbers: np.ndarray) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    named = [f"{run[0]:,}" + (f" to {run[-1]:,}" if len(run) > 1 else "") for run in runs[:10]]
    return ("texts " if len(numbers) > 1 else "text ") + ", ".join(named) + (" and more" if runs[10:] else "")
