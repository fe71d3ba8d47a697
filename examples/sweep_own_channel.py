"""Sweep a stage of your own, with and without a quantiser before it. The sweep adds the noise behind it."""

import sys

import numpy as np

import runtime
from bench.sweep import Settings, run_sweep


def frequency_offset(frames: runtime.Frames) -> runtime.Frames:
    """The phase drifts by 2 mrad a symbol."""
    return frames.with_symbols(frames.symbols * np.exp(2e-3j * np.arange(frames.symbols.shape[1])))


bundle = sys.argv[1] if sys.argv[1:] else "bundles/deepsc"
settings = Settings(
    bundles=[bundle], channels=["awgn", frequency_offset], snr_db=[9], bits=[None, 3], samples=24, baselines=[]
)
print(run_sweep(settings).table)
