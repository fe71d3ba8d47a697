"""DeepSC over OFDM in a TDL channel, with least-squares estimation and LMMSE equalisation. It plots BLEU."""

from functools import partial
from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure
from scipy import stats
from sionna.phy import channel, config, mimo, ofdm

import runtime
from bench.scores import score_texts
from bench.workload import SAMPLES
from runtime.adapters.sionna import Receiver, Transmitter, from_grid, to_grid
from runtime.corpus import read_lines

config.seed = 0
grid = ofdm.ResourceGrid(
    14, 72, 30e3, cyclic_prefix_length=6, pilot_pattern="kronecker", pilot_ofdm_symbol_indices=[2, 11]
)
mapper, estimator = ofdm.ResourceGridMapper(grid), ofdm.LSChannelEstimator(grid, interpolation_type="lin")
fading = channel.OFDMChannel(channel.tr38901.TDL("A", 100e-9, 3.5e9, min_speed=3.0, max_speed=3.0), grid)
equalizer = ofdm.LMMSEEqualizer(grid, mimo.StreamManagement(np.ones((1, 1), int), 1))


def over_ofdm(frames: runtime.Frames, snr_db: float) -> runtime.Frames:
    no = 10 ** (-snr_db / 10)
    y = fading(mapper(to_grid(frames, grid)), no)
    x_hat, no_eff = equalizer(y, *estimator(y, no), no)
    return from_grid(x_hat, frames, grid, no_eff)


def main(
    bundle: Path = Path("bundles/deepsc"), data: Path = SAMPLES, out: Path = Path("ofdm.png"), step_db: int = 3
) -> None:
    link, texts, snrs_db = runtime.Link.load(bundle), list(filter(str.strip, read_lines(data))), range(0, 25, step_db)
    frames, receiver = Transmitter(link)(texts), Receiver(link)
    channels = {
        "AWGN, semlink": lambda snr_db: runtime.AWGN(snr_db, seed=0)(frames),
        "AWGN, Sionna": lambda snr_db: frames.with_symbols(channel.AWGN()(frames.symbols, 10 ** (-snr_db / 10))),
        "OFDM, TDL-A, LS and LMMSE": partial(over_ofdm, frames),
    }
    figure = Figure((6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="Es/N0 of a data symbol (dB)", ylabel="Mean sentence BLEU-1", xticks=snrs_db)
    for (name, carry), style in zip(channels.items(), ("o-", "x--", "s-"), strict=True):
        bleu = np.array([score_texts(texts, receiver(carry(snr_db)))["bleu1"] for snr_db in snrs_db])
        # Neighbouring sentences share a slot's fading, so the interval comes from the means of runs of them.
        runs = [run.mean(1) for run in np.array_split(bleu, min(20, len(texts)), axis=1)]
        margins = stats.t.ppf(0.975, len(runs) - 1) * stats.sem(runs)
        axes.errorbar(snrs_db, bleu.mean(1), margins, fmt=style, markersize=5, capsize=2, label=name)
        print(f"{name:26}", *(f"{mean:.3f}±{margin:.3f}" for mean, margin in zip(bleu.mean(1), margins, strict=True)))
    axes.set_title(f"{len(texts):,} sentences, 95% intervals. The receiver knows each frame's length.", fontsize=9)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(out, dpi=110)


typer.run(main)
