"""Fine-tune the link through Sionna's channel blocks, here for a carrier phase that nothing corrects."""

import cmath
from pathlib import Path

import sionna.phy
import torch
import typer

import runtime
from bench.workload import SAMPLES
from reference.sionna import TrainableLink
from runtime.corpus import read_lines

SNR_DB, PHASE_RAD, BATCH = 9, 0.6, 16


def channel(frames: runtime.Frames) -> runtime.Frames:
    return frames.with_symbols(
        sionna.phy.channel.AWGN()(frames.symbols * cmath.exp(1j * PHASE_RAD), 10 ** (-SNR_DB / 10))
    )


def main(
    bundle: Path = Path("bundles/deepsc"),
    data: Path = SAMPLES,
    out: Path = Path("bundles/tuned"),
    steps: int = 40,
) -> None:
    sionna.phy.config.seed = 0
    link = TrainableLink(bundle, sionna.phy.config.device)
    tokens = link.tokenize(read_lines(data))
    held_out, training = tokens[: 2 * BATCH], tokens[2 * BATCH :]
    optimizer = torch.optim.AdamW(link.parameters(), lr=1e-4)

    def loss(batch: torch.Tensor) -> torch.Tensor:
        return link.receiver.loss(channel(link.transmitter(batch)), batch)

    print(f"Held-out loss before: {loss(held_out).item():.3f}")
    for _ in range(steps):
        optimizer.zero_grad()
        loss(training[torch.randint(len(training), (BATCH,))]).backward()
        optimizer.step()
    print(f"Held-out loss after: {loss(held_out).item():.3f}")
    link.save(out)
    print(f"Now run: python -m export deepsc --bundle {out}")


typer.run(main)
