"""Compile the autoencoder's kernel for a GPU that need not be there, and print what each form takes as JSON.

python -m tests.compile_autoencoder 90 [BITS DIMENSION]
"""

import json
import sys

import torch

from reference.models.autoencoder.network import AutoencoderNetwork
from runtime.channels.constellations import qam
from runtime.channels.unequalized import RandomMixture
from runtime.models.autoencoder.adaptation import Call
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.triton.launcher import Launcher
from tests.compile_kernels import compile_only

FORMS = [("standard", stage) for stage in ("decode", "estimate", "classify")]
FORMS += [("adapt_generative", "estimate"), ("symbol_estimation_map", "estimate")]


def compile_all(capability, bits=4, dimension=2):
    report = compile_only(capability)
    for kind, stage in FORMS:
        config = Config(type=kind, bits=bits, dimension=dimension)
        weights = {name: x.numpy() for name, x in AutoencoderNetwork(config).state_dict().items()}
        launcher, call = Launcher(config, weights, torch.device("cpu")), Call(stage, {})
        # Every use must come to the same compiled kernel.
        launcher.decide(call, torch.zeros(18, dimension)[1:])
        launcher.count_errors(call, RandomMixture(qam(bits, dimension), seed=2**63), 2**40, 1)
    return list(report.values())


if __name__ == "__main__":
    print(json.dumps(compile_all(*map(int, sys.argv[1:])), indent=1))
