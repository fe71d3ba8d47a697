"""A sweep with channels of the caller's own: what a journal may serve, and what the results are called."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from bench.models.autoencoder.sweep import AutoencoderStudy
from bench.models.deepsc import sweep as deepsc
from bench.sweep import Settings, run_sweep
from runtime import AWGN, InputError, Link, Rayleigh
from tests.conftest import RELEASED

pytestmark = pytest.mark.filterwarnings("ignore::runtime.LossyTextWarning")
GAIN = 1.0


def settings(**fields):
    small = dict(bundles=[RELEASED / "deepsc"], data=RELEASED / "corpus.txt", engine="onnx", samples=9, snr_db=[6, 12])
    return Settings(**small | fields)


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(deepsc, "PART_FRAMES", 3)

    def call(channel, folder="out", **fields):
        return run_sweep(settings(channels={"own": channel}, **fields), tmp_path / folder, plots=False).rows

    return call


def scale(frames, g):
    return frames.with_symbols(g * frames.symbols)


def by_default(value):
    def gain(frames, g=value):
        return scale(frames, g)

    return gain


def by_a_helpers_global(value):
    globals()["GAIN"] = value
    return lambda frames: scale(frames, (lambda: GAIN)())


def by_a_large_array(value):
    gains = np.ones(5000)
    gains[4] = value  # which its `repr` leaves out
    return lambda frames: scale(frames, gains[: frames.symbols.shape[1]])


class Amplifier:
    def __init__(self, value):
        self.layer = torch.nn.Linear(1, 1).requires_grad_(False)
        self.layer.weight.fill_(value)

    def carry(self, frames):
        return scale(frames, self.layer.weight.item())


def by_a_rare_case(value):
    return lambda frames: scale(frames, np.where(frames.lengths == frames.lengths.max(), value, 1)[:, None])


@pytest.mark.parametrize(
    "make",
    [
        by_default,
        by_a_helpers_global,
        by_a_large_array,
        by_a_rare_case,
        lambda value: partial(scale, g=value),
        lambda value: Amplifier(value).carry,
        lambda value: lambda snr_db, seed: AWGN(snr_db * value, seed),
        lambda value: lambda snr_db: lambda frames: frames.with_symbols(frames.symbols, value),
    ],
)
def test_a_journal_serves_the_same_channel_and_no_other(sweep, tmp_path, monkeypatch, make):
    first = sweep(make(1.0))
    before = {path: path.read_bytes() for path in tmp_path.glob("out/[!.]*")}
    monkeypatch.delattr(Link, "receive_tokens")  # nothing is decoded again
    with pytest.raises(InputError, match="'own' delivers other symbols"):
        sweep(make(0.01))
    assert sweep(make(1.0)) == first
    assert before == {path: path.read_bytes() for path in tmp_path.glob("out/[!.]*")}


def fading(seed):
    generator = np.random.default_rng(seed)
    return lambda frames: scale(frames, generator.normal(size=frames.symbols.shape))


def test_a_channel_with_state_resumes_to_an_unbroken_sweeps_results(sweep, tmp_path):
    whole = sweep(fading(0), repeats=2)
    journal = tmp_path / "out/journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    cut = "".join(line for line in lines if line.startswith(("[[1,0]", "[[1,1]")))  # with gaps, as threads leave it
    journal.write_text(cut)
    with pytest.raises(InputError, match="other random numbers"):
        sweep(fading(1), repeats=2)
    assert journal.read_text() == cut
    assert sweep(fading(0), repeats=2) == whole
    assert sorted(journal.read_text().splitlines(keepends=True)) == sorted(lines)


def test_an_autoencoders_journal_serves_no_other_channel(sweep):
    fields = dict(bundles=[RELEASED / "autoencoder"], data=None, engine="torch", samples=64)
    assert sweep(by_default(1.0), **fields) == sweep(by_default(1.0), **fields)
    with pytest.raises(InputError, match="delivers other symbols"):
        sweep(by_default(0.01), **fields)


def test_every_label_is_kept_and_decides_nothing():
    plain = run_sweep(settings(channels=["rayleigh", "none"], snr_db=[6])).rows
    labelled = {"perfect": "rayleigh", "Wire": "none", "none": Rayleigh, 0: Rayleigh}
    rows = run_sweep(settings(channels=labelled, snr_db=[6])).rows
    assert [(row["channel"], row["snr_db"]) for row in rows] == [
        ("perfect", 6),
        ("Wire", math.inf),
        ("none", 6),
        ("0", 6),
    ]
    assert [row["wer"] for row in rows] == [plain[i]["wer"] for i in (0, 1, 0, 0)]


def test_a_label_does_not_change_the_public_protocol():
    plain, labelled = (
        run_sweep(settings(channels=channels, protocol="public")).rows[0] for channels in (["rician"], {"a": "rician"})
    )
    assert labelled == pytest.approx(plain | {"channel": "a"}, nan_ok=True)


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({}, "length and gain."),
        ({"channels": [Rayleigh]}, "length."),
        ({"channels": [by_default(1)]}, "length. Es is the energy before the stage."),
        (
            {"channels": ["awgn", by_default(1)]},
            "length, and in awgn also its gain. Es is the energy before the stage in gain.",
        ),
        ({"channels": ["rician"], "fading": "symbol"}, "length and each symbol's gain."),
    ],
)
def test_a_caption_says_what_the_receiver_knew(fields, ending):
    caption = deepsc.DeepSCStudy(settings(**fields)).caption
    assert caption == f"9 sentences, 95% intervals. The receiver knows each frame's {ending}"


def test_a_detector_is_called_optimal_only_where_it_is():
    named, mixed = (
        AutoencoderStudy(Settings(bundles=[RELEASED / "autoencoder"], channels=channels))
        for channels in (["uniform-gain"], ["uniform-gain", Rayleigh])
    )
    assert (named.baseline_label("qam"), mixed.baseline_label("qam")) == ("QAM, optimal detector", "QAM")
    assert "does not know the gain; " in named.caption
    assert "does not know the gain in uniform-gain; " in mixed.caption
    assert "nearest point in Rayleigh, and elsewhere" in mixed.caption


def test_an_equaliser_that_no_channel_would_use_is_refused():
    with pytest.raises(InputError, match="equalizer has no effect"):
        run_sweep(settings(channels=[Rayleigh], equalizer="mmse"))


def test_a_sweep_that_was_begun_with_an_idle_setting_resumes(sweep, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(deepsc.DeepSCStudy, "refuse_idle", lambda settings: None)
        begun = sweep("awgn", length_penalty=1)
    assert sweep("awgn", length_penalty=1) == begun
