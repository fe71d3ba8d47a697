"""The autoencoder's channels, constellations and measured files."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from scipy.special import ndtr

import runtime
from bench.models.autoencoder import published
from bench.models.autoencoder.optimal import optimal_detector
from reference.models.autoencoder.tasks import collect
from runtime import InputError
from runtime.arrays import from_pairs, to_pairs
from runtime.channels.constellations import energy, neighbour_distances, qam
from runtime.channels.table import channels_of, named_symbol_channel
from runtime.channels.unequalized import SymbolChannel
from runtime.models.autoencoder.config import Config
from runtime.models.autoencoder.measured import Measurement

QAM = qam(4)
LABELS = np.tile(np.arange(16), 3)
TX = from_pairs(QAM)[LABELS]
RX = (TX + 0.01 * np.arange(48)[:, None]).astype(np.complex64)


@given(st.integers(1, 10), st.sampled_from([2, 4, 6]))
def test_qam_has_distinct_points_of_unit_energy(bits, dimension):
    points = qam(bits, dimension)
    assert np.unique(points, axis=0).shape == (2**bits, dimension)
    assert energy(points) == pytest.approx(1)


@pytest.mark.parametrize("name", channels_of(SymbolChannel))
@pytest.mark.parametrize(("bits", "dimension", "snr_db"), [(4, 2, 17.01), (4, 2, 0), (5, 4, 9)])
def test_the_received_snr_is_its_label(name, bits, dimension, snr_db):
    channel = named_symbol_channel(name, 0.7 * qam(bits, dimension), snr_db, 1, iq_imbalance=0.3, iq_phase_deg=10)
    samples = collect(channel, 3000)
    if name == "mixture":
        signal, noise = energy(channel.sent), energy(samples.values - channel.sent[samples.messages])
    else:
        noise = energy(to_pairs(channel(np.zeros((50_000, dimension // 2), np.complex64))))
        signal = energy(samples.values) - noise
    assert 10 * np.log10(signal / noise) == pytest.approx(snr_db, abs=0.1)


@pytest.mark.parametrize("name", published.QAM_OPTIMAL)
def test_the_optimal_detector_meets_the_reference_rates(name):
    for snr_db, expected in zip(published.QAM_SNR_DB, published.QAM_OPTIMAL[name], strict=True):
        samples = collect(channel := named_symbol_channel(name, QAM, snr_db, 2), 3000)
        rate = (optimal_detector(channel)(samples.values) != samples.messages).mean()
        assert rate == pytest.approx(expected, abs=4 * np.sqrt(expected / 48_000) + 1e-4)


def test_awgn_meets_the_closed_form():
    samples = collect(channel := runtime.ScaledAWGN(QAM, 10, 3), 5000)
    rate = (optimal_detector(channel)(samples.values) != samples.messages).mean()
    assert rate == pytest.approx(1 - (1 - 1.5 * ndtr(-np.sqrt(2))) ** 2, rel=0.03)


def test_the_optimal_detector_knows_of_turns():
    samples = collect(turned := runtime.RandomMixture(QAM, seed=0, turn_deg=25), 500)
    unturned = runtime.RandomMixture(QAM, seed=0)
    knowing, blind = ((optimal_detector(c)(samples.values) != samples.messages).mean() for c in (turned, unturned))
    assert knowing < 0.9 * blind


@given(st.sampled_from(list(channels_of(SymbolChannel))), st.integers(0, 2**64 - 1), st.integers(0, 40))
def test_batches_and_libraries_change_no_draw(name, seed, cut):
    options = {"turn_deg": 10, "components": (3, 6)} if name == "mixture" else {}
    whole, split, tensors = (
        named_symbol_channel(name, qam(3, 4), 8, seed, iq_imbalance=0.1, **options) for _ in range(3)
    )
    messages = np.arange(40) % 8
    symbols, expected = from_pairs(qam(3, 4))[messages], whole.carry(messages)
    assert expected.dtype == np.complex64
    assert np.array_equal(np.concatenate([split(symbols[:cut]), split(symbols[cut:])]), expected)
    assert np.allclose(tensors(torch.from_numpy(symbols)), expected, atol=1e-4)
    assert not np.array_equal(whole.carry(messages), expected)


def test_a_mixture_follows_its_recipe_and_moves_with_its_symbols():
    channel, radius = runtime.RandomMixture(QAM, seed=0, draw=5), neighbour_distances(QAM)[0] / 4
    assert np.allclose(channel.weights.sum(1), 1)
    assert 0.2 * radius <= channel.deviations.min() < channel.deviations.max() <= radius
    assert channel.offsets.std() == pytest.approx(radius, rel=0.25)
    assert np.allclose(channel.moved(QAM + 1).carry(LABELS), channel.carry(LABELS) + 1 + 1j, atol=1e-5)


def test_iq_imbalance_stretches_and_skews_the_axes():
    sent = np.array([1, 1j], np.complex64)
    found = runtime.ScaledAWGN(QAM, np.inf, iq_imbalance=0.3, iq_phase_deg=20)(sent)[:, 0]
    assert np.allclose([np.abs(found), np.angle(found, deg=True)], [[1.3, 0.7], [10, 80]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: named_symbol_channel("rice", QAM), "no channel 'rice'"),
        (lambda: runtime.UniformGain(QAM, np.inf), "snr_db must be"),
        (lambda: runtime.ScaledAWGN(QAM, np.nan), "snr_db must be"),
        (lambda: runtime.ScaledAWGN(10, 0), "constellation must be"),
        (lambda: runtime.ScaledAWGN(QAM, 10, iq_imbalance=1), "iq_imbalance"),
        (lambda: runtime.RandomMixture(QAM, components=(4, 3)), "components"),
    ],
)
def test_bad_channels_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def write_folder(folder, tx=TX, rx=RX, labels=LABELS):
    folder.mkdir()
    savemat(folder / "TX_symbols.MAT", {"tx_send": tx}, appendmat=False)
    savemat(folder / "rx_symbols.mat", {"anything": rx})
    savemat(folder / "labels.mat", {"labels": np.eye(16)[labels] if labels.ndim == 1 else labels})
    return folder


@given(st.booleans(), st.booleans(), st.booleans(), st.sampled_from(["tx", "labels", "tx labels"]))
def test_every_layout_gives_the_same_samples(tmp_path_factory, real, transposed, one_hot, known):
    arrays = {"RX": RX, "tx": TX.astype(np.complex128)}
    arrays = {name: to_pairs(x) if real else x for name, x in arrays.items()}
    arrays["labels"] = np.eye(16, dtype=bool)[LABELS] if one_hot else LABELS.astype(float)
    path = tmp_path_factory.mktemp("é x") / "data.npz"
    np.savez(path, **{name: x.T if transposed else x for name, x in arrays.items() if name in f"RX {known}"})
    samples = Measurement(path, Config()).samples(QAM)
    assert np.array_equal(samples.values, to_pairs(RX))
    assert np.array_equal(samples.messages, LABELS)


def test_training_data_keeps_its_labels_and_is_scaled(tmp_path):
    folder = write_folder(tmp_path / "a", 100 * TX, 100 * RX, 15 - LABELS)
    points, samples, factor = Measurement(folder, Config()).for_training()
    assert factor == pytest.approx(0.01)
    assert np.allclose(points, QAM[::-1], atol=1e-6)
    assert np.allclose(samples.values, to_pairs(RX), atol=1e-6)
    with pytest.raises(InputError, match=r"TX_symbols\.MAT has 15 distinct symbols, but 4 bits need 16"):
        Measurement(write_folder(tmp_path / "b", TX[LABELS.clip(1)]), Config()).for_training()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rx": RX[:-1]}, r"TX_symbols\.MAT has 48 samples, but .*rx_symbols\.mat has 47"),
        ({"labels": LABELS.clip(2), "tx": TX[LABELS.clip(2)]}, r"labels\.mat has no sample of class 0 and 1 more"),
        ({"rx": np.where(np.arange(48)[:, None] == 6, np.nan, RX)}, r"rx_symbols\.mat holds NaN, first in sample 7"),
        ({"tx": TX * 1.001}, r"TX_symbols\.MAT is not the bundle's constellation: sample 1 "),
        ({"labels": np.roll(LABELS, 1)}, r"labels\.mat disagrees with .*TX_symbols"),
        ({"labels": LABELS[:, None] + 1}, r"labels\.mat has a label, first in sample 16.*count from 0"),
        ({"labels": np.ones((48, 16))}, "not one-hot"),
        ({"labels": np.ones((48, 8))}, r"must be one-hot \[n, 16\]"),
        ({"rx": RX.real}, r"rx_symbols\.mat must be complex \[n, 1\] or real \[n, 2\]"),
        ({"rx": "text"}, "must be a vector or a matrix of numbers"),
        ({"rx": 0 * RX}, "only zeros"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        Measurement(write_folder(tmp_path / "data", **changes), Config()).samples(QAM)


def test_two_arrays_for_one_purpose_are_refused_if_they_differ(tmp_path):
    np.savez(tmp_path / "a.npz", rx=RX, rx_symbols=RX, labels=LABELS, messages=16)
    assert np.array_equal(Measurement(tmp_path / "a.npz", Config()).samples(QAM).messages, LABELS)
    np.savez(tmp_path / "a.npz", rx=RX, rx_symbols=TX)
    with pytest.raises(InputError, match="both rx_symbols and rx, which differ"):
        Measurement(tmp_path / "a.npz", Config())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [Measurement.for_training, lambda measured: measured.samples(QAM)])
def test_samples_out_of_step_with_what_was_sent_bring_a_warning(tmp_path, read):
    messages = np.random.default_rng(0).permutation(np.arange(320) % 16)
    received = runtime.ScaledAWGN(QAM, 0, 0).carry(messages)
    np.savez(tmp_path / "a.npz", tx=QAM[messages], rx=received)
    read(Measurement(tmp_path / "a.npz", Config()))
    np.savez(tmp_path / "a.npz", tx=QAM[messages], rx=np.roll(received, 1))
    with pytest.warns(UserWarning, match="hardly depend on .*tx"):
        read(Measurement(tmp_path / "a.npz", Config()))


def test_missing_and_crowded_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"has no rx_symbols\.mat"):
        Measurement(tmp_path, Config())
    savemat(tmp_path / "rx_symbols.mat", {"a": RX, "b": RX})
    with pytest.raises(InputError, match=r"exactly one array, not 2\. It holds: a, b\."):
        Measurement(tmp_path, Config())
