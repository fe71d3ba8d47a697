"""The link between Sionna's blocks. It needs the `sionna` extra."""

import sys

import sionna.phy

import runtime
from runtime.adapters.sionna import Receiver, Transmitter
from runtime.console import printable

sionna.phy.config.seed = 0
link = runtime.Link.load(sys.argv[1] if sys.argv[1:] else "bundles/deepsc")
transmitter, channel, receiver = Transmitter(link), sionna.phy.channel.AWGN(), Receiver(link)

frames = transmitter(["The vote will take place tomorrow."])
for snr_db in (12, 6, 3, 0):
    (text,) = receiver(frames.with_symbols(channel(frames.symbols, 10 ** (-snr_db / 10))))
    print(f"{snr_db:2} dB  {printable(text)}")
