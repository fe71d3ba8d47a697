"""The pairs of channels, and the symbol error rates that Raghuram et al. (ICLR 2023) report for them.

Their SNRs of 10, 14 and 20 dB are an Es/N0 of 3.01 dB more.
"""

from typing import Any, NamedTuple

from runtime.channels.unequalized import TARGET_SNR_DB


class Pair(NamedTuple):
    """
    Attributes:
        source, target: Channels' names. The source is at 17.01 dB, unless it is a mixture.
        options: The target's.
        published: By method, the error rate for each number of samples a class, with 0 for any.
    """

    title: str
    source: str
    target: str
    options: dict[str, Any]
    published: dict[str, dict[int, float]] = {}


_AT_TARGET = {"snr_db": TARGET_SNR_DB}
_FEW = (5, 10, 20, 30, 40, 50)

# Fewer than 50 samples, no adaptation and fine-tuning come from the authors' notebooks; the rest from their Table 4.
# For AWGN to uniform fading at 50 samples, the notebook's plot shows 0.232.
PAIRS = {
    "mixtures": Pair(
        "Random mixtures", "mixture", "mixture", {},
        {
            "affine": dict(zip((*_FEW, 1000), (0.0965, 0.0906, 0.0816, 0.0820, 0.0779, 0.0766, 0.0695), strict=True)),
            "rescaled": {0: 0.1353}, "fine-tune": {0: 0.1356}, "fine-tune-last": {0: 0.1356}, "retrain": {0: 0.0154},
        },
    ),
    "awgn-uniform": Pair(
        "AWGN to uniform fading", "awgn", "uniform-gain", _AT_TARGET,
        {
            "affine": dict(zip((*_FEW, 1000), (0.325, 0.281, 0.256, 0.244, 0.230, 0.2370, 0.2138), strict=True)),
            "rescaled": {0: 0.358}, "fine-tune": {0: 0.358}, "fine-tune-last": {0: 0.358}, "retrain": {0: 0.1345},
        },
    ),
    "ricean-uniform": Pair(
        "Ricean to uniform fading", "ricean-gain", "uniform-gain", _AT_TARGET,
        {"affine": {50: 0.1945, 1000: 0.1815}, "retrain": {0: 0.1345}},
    ),
    "awgn-ricean": Pair(
        "AWGN to Ricean fading", "awgn", "ricean-gain", _AT_TARGET,
        {"affine": {50: 6.381e-4, 1000: 2.531e-5}, "retrain": {0: 3.125e-6}},
    ),
    "uniform-ricean": Pair(
        "Uniform to Ricean fading", "uniform-gain", "ricean-gain", _AT_TARGET,
        {"affine": {50: 6.484e-4, 1000: 5.503e-4}, "retrain": {0: 3.125e-6}},
    ),
    "mixtures-turned": Pair("Random mixtures, turned by up to 10 degrees", "mixture", "mixture", {"turn_deg": 10}),
    "mixtures-varied": Pair("Random mixtures of 3 to 6 components", "mixture", "mixture", {"components": (3, 6)}),
    "iq-imbalance": Pair("AWGN to AWGN with 30% IQ imbalance", "awgn", "awgn", {"iq_imbalance": 0.3}),
}  # fmt: skip
DEFAULT_PAIRS = [name for name, pair in PAIRS.items() if pair.published]

# 16-QAM, from an independent simulation of the same channels. They are not the paper's.
QAM_SNR_DB = (13.01, 17.01, 23.01)
QAM_OPTIMAL = {
    "awgn": (0.0673, 0.00235, 0.0),
    "uniform-gain": (0.362, 0.268, 0.176),
    "ricean-gain": (0.154, 0.0167, 0.0),
    "rayleigh-gain": (0.329, 0.218, 0.128),
}
QAM_SAMPLES = (0, 5, 10, 20, 2000)
QAM_GAUSSIAN = {
    "awgn-uniform": (0.458, 0.287, 0.218, 0.196, 0.182),
    "ricean-uniform": (0.272, 0.275, 0.216, 0.194, 0.181),
    "mixtures": (0.216, 0.173, 0.106, 0.090, 0.073),
}
QAM_OPTIMAL_ON_MIXTURES = 0.055
