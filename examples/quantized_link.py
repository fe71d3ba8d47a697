"""Chain a converter of few bits, an amplifier of your own and noise."""

import sys

import numpy as np

import runtime
from runtime.console import printable


def amplifier(frames: runtime.Frames) -> runtime.Frames:
    """Rapp's model, which saturates at an amplitude of 1.5."""
    return frames.with_symbols(frames.symbols / (1 + (np.abs(frames.symbols) / 1.5) ** 4) ** 0.25)


link = runtime.Link.load(sys.argv[1] if sys.argv[1:] else "bundles/deepsc")
for bits in (8, 4, 3, 2):
    channel = runtime.Cascade(runtime.Quantizer(bits), amplifier, runtime.AWGN(snr_db=8, seed=0))
    (text,) = link.send(["The vote will take place tomorrow."], channel)
    print(f"{bits} bits  {printable(text)}")
