"""All of `python -m bench reproduce autoencoder`."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.machine import describe_machine
from bench.models.autoencoder import published, report
from bench.models.autoencoder.experiment import Experiments, Protocol, target_channel
from bench.outputs import Outputs
from reference.bundle.checkpoint import load_model
from runtime import console
from runtime.bundle import Bundle
from runtime.channels.constellations import energy
from runtime.errors import InputError
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.measured import Measurement
from runtime.models.autoencoder.samples import Samples


def _fitting(protocol: Protocol, samples: Samples, data: Path) -> Protocol:
    """The protocol with the sizes that half of the samples can fill."""
    most = int(np.bincount(samples.messages).min()) // 2
    sizes, tuned = ([size for size in own if size <= most] for own in (protocol.sizes, protocol.tuned_sizes))
    if not sizes:
        raise InputError(f"{data} needs {2 * protocol.sizes[0]} samples of every class, half of them to test on.")
    if sizes != protocol.sizes or tuned != protocol.tuned_sizes:
        console.note(f"{data} leaves {most} samples a class to adapt with, so larger sizes are left out.")
    return protocol._replace(sizes=sizes, tuned_sizes=tuned)


def reproduce_tables(protocol: Protocol, pairs: list[str], bundle: Path | None, data: Path | None, out: Path) -> None:
    """Each pair is printed and saved as soon as it is done."""
    given = load_model(Bundle(bundle, graphs=False, model="autoencoder")) if bundle else None
    if data:
        measured = Measurement(data, given.config if given else Config())
        if given:
            samples = measured.samples(points := given.trained().points)
        else:
            points, samples, _ = measured.for_training()
        protocol = _fitting(protocol, samples, data)
        pairs = ["measured"]
    outputs = Outputs(out, "reproduce autoencoder")
    outputs.claim(["results.json", "ser.png"], ours=outputs.begins_with("results.json", b'{\n "machine": {'))
    experiments = Experiments(protocol, given)
    summaries: dict[str, Any] = {}
    results = {"machine": describe_machine(), "settings": protocol.settings.model_dump(mode="json"), "pairs": summaries}

    def save() -> None:
        outputs.write("results.json", json.dumps(results, indent=1).encode() + b"\n")

    out.mkdir(parents=True, exist_ok=True)
    torch.set_flush_denormal(True)  # far Gaussians' shares underflow, which is slow
    for name in pairs:
        if data:
            outcome = experiments.measured(samples, points)
            noise = energy(samples.values - points[samples.messages])
            snr_db = 10 * math.log10(energy(points) / noise) if noise else math.inf
        else:
            outcome = experiments.simulated(pair := published.PAIRS[name])
            snr_db = target_channel(pair, outcome.system.network.trained().points, protocol.settings.seed, 0).snr_db
        report.print_pair(name, outcome)
        summaries[name] = report.summary(outcome)
        save()
        for file, content in report.pair_files(outcome, snr_db).items():
            outputs.write(f"{name}/{file}", content)
        outputs.write("ser.png", report.plot_rates(summaries))
    if not data:
        optimal = {name: experiments.qam_optimal(name) for name in published.QAM_OPTIMAL}
        gaussian = {name: experiments.qam_gaussian(published.PAIRS[name]) for name in published.QAM_GAUSSIAN}
        report.print_qam(optimal, gaussian)
        results["qam"] = {"optimal": optimal, "gaussian": gaussian}
        save()
    console.note(f"The results, the plot and each pair's files are in {out}.")
