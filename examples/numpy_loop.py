"""Put a channel of your own, in plain NumPy, between the transmitter and the receiver."""

import sys

import numpy as np

import runtime
from runtime.console import printable

link = runtime.Link.load(sys.argv[1] if sys.argv[1:] else "bundles/deepsc")
rng = np.random.default_rng(0)
frames = link.transmit(["The vote will take place tomorrow."])
x = frames.symbols

for snr_db in (20, 10, 5, 0):
    h = np.exp(2j * np.pi * rng.random((len(x), 1)))
    noise = (rng.normal(size=x.shape) + 1j * rng.normal(size=x.shape)) * np.sqrt(10 ** (-snr_db / 10) / 2)
    (text,) = link.receive(frames.with_symbols((h * x + noise) / h))
    print(f"{snr_db:2} dB  {printable(text)}")
