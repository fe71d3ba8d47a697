import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runtime import AWGN, Cascade, Frames, InputError, Rayleigh, Rician
from runtime.channels.noise import STRIDE, _mix, complex_normal

KINDS = [AWGN, Rayleigh, Rician]


def qpsk(frames, symbols):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, frames, symbols))
    return Frames((signs[0] + 1j * signs[1]) / 2**0.5, np.full(frames, symbols))


def test_the_generator_is_splitmix64():
    outputs = _mix(1234567 + np.arange(1, 4) * STRIDE).view(np.uint64)
    assert outputs.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_draws_are_circular_gaussian_and_uncorrelated():
    z = complex_normal(3, np.arange(1000), np.arange(1000))
    assert z.dtype == np.complex64
    assert np.mean(abs(z) ** 2) == pytest.approx(1, abs=0.005)
    assert np.mean(abs(z) ** 4) == pytest.approx(2, abs=0.02)
    other_seed = complex_normal(4, np.arange(1000), np.arange(1000))
    for product in (z, z * z, z[1:] * z[:-1].conj(), z[:, 1:] * z[:, :-1].conj(), z * other_seed.conj()):
        assert abs(product.mean()) < 0.005


@pytest.mark.parametrize("snr_db", [-5, 0, 12.5, 40])
def test_measured_snr_is_the_label(snr_db):
    sent = qpsk(500, 200)
    noisy = AWGN(snr_db, seed=1)(sent)
    assert -10 * np.log10(np.mean(abs(noisy.symbols - sent.symbols) ** 2)) == pytest.approx(snr_db, abs=0.1)
    assert noisy.noise_variance == pytest.approx(np.full(500, 10 ** (-snr_db / 10)))


@pytest.mark.parametrize("snr_db", [0, 6])
@pytest.mark.parametrize("equalizer", ["zf", "mmse"])
@pytest.mark.parametrize(("kind", "fading"), [(AWGN, "frame"), (Rayleigh, "frame"), (Rayleigh, "symbol")])
def test_qpsk_has_the_closed_form_error_rate(kind, fading, equalizer, snr_db):
    sent, per_bit = qpsk(60000, 8), 10 ** (snr_db / 10) / 2
    noisy = kind(snr_db, seed=2, equalizer=equalizer, fading=fading)(sent)
    expected = math.erfc(per_bit**0.5) / 2 if kind is AWGN else (1 - (per_bit / (1 + per_bit)) ** 0.5) / 2
    assert np.mean(noisy.symbols.real * sent.symbols.real < 0) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("k_factor", [0, 1, 10])
def test_rician_gain_has_unit_power_and_its_k_factor(k_factor):
    power = 1 / Rician(0, seed=3, k_factor=k_factor)(qpsk(200000, 1)).noise_variance
    assert power.mean() == pytest.approx(1, abs=0.01)
    assert power.var() == pytest.approx((1 + 2 * k_factor) / (1 + k_factor) ** 2, rel=0.03)


def test_mmse_reports_its_error_and_beats_zero_forcing():
    sent = qpsk(20000, 8)
    mmse, zero_forcing = (Rayleigh(3, seed=4, equalizer=name)(sent) for name in ("mmse", "zf"))
    error = np.mean(abs(mmse.symbols - sent.symbols) ** 2)
    assert error == pytest.approx(mmse.noise_variance.mean(), rel=0.02)
    assert error < np.mean(abs(zero_forcing.symbols - sent.symbols) ** 2) / 2


@given(
    kind=st.sampled_from(KINDS),
    seed=st.integers(0, 2**64 - 1),
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=6),
    fading=st.sampled_from(["frame", "symbol"]),
)
def test_noise_depends_on_neither_batch_nor_padding_nor_library(kind, seed, lengths, fading):
    symbols = qpsk(len(lengths), 12).symbols
    together = kind(5, seed, fading=fading)(Frames(symbols, lengths)).symbols
    running = kind(5, seed, fading=fading)
    for i, length in enumerate(lengths):
        one = Frames(symbols[i : i + 1, :length], [length])
        for channel in (running, kind(5, seed, fading=fading, first_frame=i)):
            np.testing.assert_allclose(channel(one).symbols[0], together[i, :length], rtol=1e-5, atol=1e-6)
        assert not together[i, length:].any()
    tensors = kind(5, seed, fading=fading)(Frames(torch.tensor(symbols), lengths))
    np.testing.assert_allclose(tensors.symbols.numpy(), together, rtol=1e-4, atol=1e-5)


def test_each_call_gets_fresh_noise_and_a_drawn_seed_repeats_it():
    sent, channel = qpsk(2, 8), AWGN(5)
    first, copy = channel(sent).symbols, pickle.loads(pickle.dumps(channel))
    second = channel(sent).symbols
    assert not np.allclose(first, second)
    assert np.array_equal(AWGN(5, channel.seed)(sent).symbols, first)
    assert np.array_equal(copy(sent).symbols, second)


@pytest.mark.parametrize("kind", KINDS)
def test_infinite_snr_is_clean(kind):
    sent = qpsk(50, 8)
    np.testing.assert_allclose(kind(math.inf, seed=0)(sent).symbols, sent.symbols, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"snr_db": math.nan},
        {"snr_db": -math.inf},
        {"snr_db": "6"},
        {"seed": -1},
        {"seed": 1.5},
        {"equalizer": "ml"},
        {"fading": "block"},
        {"first_frame": -1},
        {"k_factor": math.nan},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Rician(**{"snr_db": 6} | options)


@pytest.mark.parametrize("seeds", [(1, 2), (1, 1)])
@pytest.mark.parametrize("second", [AWGN, Rayleigh])
def test_stages_draw_independently_and_their_variances_add_up(seeds, second):
    silence = Frames(np.zeros((400, 200), np.complex64), np.full(400, 200))
    noisy = Cascade(Cascade(AWGN(10, seeds[0])), second(10, seeds[1], equalizer="zf"))(silence)
    assert np.mean(np.abs(noisy.symbols) ** 2 / noisy.noise_variance[:, None]) == pytest.approx(1, abs=0.02)
    assert noisy.noise_variance.min() == pytest.approx(0.2, abs=0.1 if second is Rayleigh else 1e-6)


def test_mmse_shrinks_an_earlier_stages_noise_too():
    ones = Frames(np.ones((400, 200), np.complex64), np.full(400, 200))
    noisy = Cascade(AWGN(0, 1), AWGN(0, 2, equalizer="mmse"))(ones)
    assert np.mean(np.abs(noisy.symbols - 1) ** 2) == pytest.approx(noisy.noise_variance.mean(), rel=0.02)
