"""Everything that can be timed, behind one interface: our engines and their peers."""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from bench.engines import open_model
from runtime import Link
from runtime.bundle.config import Precision
from runtime.channels import Channel
from runtime.channels.table import named_channel
from runtime.errors import EngineUnavailableError

Send = Callable[[np.ndarray], object]


class Case(NamedTuple):
    """One condition to measure under. `frames` is `all`, or the `short` or `long` third of them."""

    channel: str = "awgn"
    snr_db: float = 12.0
    beam: int = 1
    frames: str = "all"

    def make_channel(self) -> Channel | None:
        return named_channel(self.channel, self.snr_db, seed=0)

    def __str__(self) -> str:
        search = "greedy" if self.beam == 1 else f"beam {self.beam}"
        noise = "no channel" if self.channel == "none" else f"{self.channel} at {self.snr_db:g} dB"
        return f"{noise}, {search}" + ("" if self.frames == "all" else f", {self.frames} frames")


SUITE = [
    Case(),
    Case(snr_db=0),
    Case("rayleigh", 6),
    Case("rician", 6),
    Case(frames="short"),
    Case(frames="long"),
    Case(beam=4),
]


class Spec(NamedTuple):
    """Names an engine or a peer."""

    name: str
    precision: Precision | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.precision}" if self.precision else self.name


class Contender(Protocol):
    """`device` is `cpu` or `cuda`."""

    precision: Precision
    device: str

    def variants(self, case: Case, batch: int, steps: int) -> Sequence[Send]:
        """Functions that take `batch` frames through the link and return when done. The fastest counts.

        A peer that cannot stop at EOS runs `steps` steps, the mean frame's.
        """


def open_link(bundle: Path, spec: Spec) -> Link:
    return open_model(Link, bundle, spec.name, spec.precision)


class TimedLink:
    """One of our engines, called as a user would: NumPy tokens in, NumPy tokens out."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.precision = link.precision
        self.device = link.device

    def variants(self, case: Case, batch: int, steps: int) -> Sequence[Send]:
        channel = case.make_channel()
        return [lambda tokens: self.link.send_tokens(tokens, channel, case.beam)]


PEERS = {"eager": "EagerPeer", "compiled": "CompiledPeer", "ctranslate2": "CTranslate2Peer"}


def open_system(bundle: Path, spec: Spec) -> Contender:
    if spec.name not in PEERS:
        return TimedLink(open_link(bundle, spec))
    if spec.name == "ctranslate2" and not find_spec("ctranslate2"):
        raise EngineUnavailableError('The ctranslate2 peer is not installed. Install it with: pip install ".[peers]"')
    peer: Contender = getattr(import_module(f"bench.speed.peers.{spec.name}"), PEERS[spec.name])(bundle, spec.precision)
    return peer
