"""What a recording tells besides its samples, and how the samples are cut into frames."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime.architecture import DeepSCConfig
from runtime.arrayfiles import MAX_ARRAY_BYTES
from runtime.errors import InputError, RecordingWarning
from runtime.frames import Frames

MAX_FRAMES = 500_000


class Layout(NamedTuple):
    """The identity of the model, and for each frame its first sample in a stream, its length and its text."""

    model: str
    starts: np.ndarray
    lengths: np.ndarray
    text_index: np.ndarray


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


def require_fit(path: Path, layout: Layout, identity: str, config: DeepSCConfig) -> None:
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


def cut(path: Path, samples: np.ndarray, layout: Layout) -> Frames:
    """The whole frames in `samples`: a stream, or a row for each frame. A warning names the rest."""
    width = int(layout.lengths.max())
    if samples.ndim == 1:
        whole = (layout.starts + layout.lengths <= len(samples)) & (layout.starts >= 0)
    else:
        whole = np.arange(len(layout.lengths)) < len(samples)
    starts, lengths = layout.starts[whole], layout.lengths[whole]
    if not lengths.any():
        raise InputError(f"{path} is cut short: it holds none of its {len(whole):,} frames whole.")
    if samples.ndim == 1:
        rows = np.zeros((len(lengths), width), np.complex64)
        for row, start, length in zip(rows, starts.tolist(), lengths.tolist(), strict=True):
            row[:length] = samples[start : start + length]
    else:
        rows = samples[:, :width]
    try:
        frames = Frames(rows, lengths, layout.text_index[whole])
        frames = frames.with_symbols(frames.finite_symbols())
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not whole.all():
        warnings.warn(f"{path} is cut short: {_missing(layout.text_index, whole)}", RecordingWarning, stacklevel=3)
    return frames


def _missing(text_index: np.ndarray, whole: np.ndarray) -> str:
    texts, numbers = np.unique(text_index, return_inverse=True)
    kept, lost = numbers[whole] + 1, numbers[~whole] + 1
    kinds = ("Incomplete", np.intersect1d(lost, kept)), ("Missing", np.setdiff1d(lost, kept))
    told = [f" {kind}: {_ranges(found)} of {len(texts):,}." for kind, found in kinds if len(found)]
    return f"it holds {whole.sum():,} of {len(whole):,} frames whole." + "".join(told)


def _ranges(numbers: np.ndarray) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    named = [f"{run[0]:,}" + (f" to {run[-1]:,}" if len(run) > 1 else "") for run in runs[:10]]
    return ("texts " if len(numbers) > 1 else "text ") + ", ".join(named) + (" and more" if runs[10:] else "")
