import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from runtime import AWGN, Frames, InputError
from runtime.channels import Cascade
from runtime.channels.quantizer import Quantizer

SYMBOLS = arrays.arrays(np.complex64, (3, 16), elements=st.complex_numbers(max_magnitude=2.0**100, width=64))
GAUSSIAN = AWGN(0, seed=0)(Frames(np.zeros((500, 200), np.complex64), [200] * 500))


@given(SYMBOLS, st.integers(2, 12), st.none() | st.floats(0.1, 100))
def test_each_value_goes_to_the_nearest_level(symbols, bits, full_scale):
    frames, quantize = Frames(symbols, [16, 5, 0]), Quantizer(bits, full_scale)
    found = quantize(frames)
    levels = (np.arange(2**bits) + 0.5) * quantize.step - quantize.full_scale
    before, after = (x.symbols[frames.mask].view(np.float32) for x in (frames, found))
    assert np.abs(after[:, None] - levels).min(1).max() < 1e-3 * quantize.step
    assert np.abs(after - before.clip(levels[0], levels[-1])).max() < 0.501 * quantize.step
    assert not found.symbols[~frames.mask].any()
    assert np.array_equal(quantize(found).symbols, found.symbols)
    assert np.array_equal(quantize(Frames(torch.tensor(symbols), frames.lengths)).symbols, found.symbols)


@pytest.mark.parametrize(("bits", "published_db"), [(2, 9.25), (3, 14.27), (4, 19.38), (5, 24.57)])
def test_the_default_range_gives_the_least_error_of_a_uniform_quantiser(bits, published_db):
    """Max, "Quantizing for minimum distortion", 1960."""
    error = Quantizer(bits)(GAUSSIAN).symbols - GAUSSIAN.symbols
    assert -10 * np.log10(np.mean(np.abs(error) ** 2)) == pytest.approx(published_db, abs=0.15)


def test_a_cascade_runs_its_stages_in_order_and_can_be_pickled():
    cascade = pickle.loads(pickle.dumps(Cascade(Quantizer(3), None, AWGN(6, seed=1), Quantizer(8))))
    found = cascade(GAUSSIAN)
    assert np.array_equal(found.symbols, Quantizer(8)(AWGN(6, seed=1)(Quantizer(3)(GAUSSIAN))).symbols)
    assert found.noise_variance == pytest.approx(GAUSSIAN.noise_variance + 10**-0.6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        *[(lambda bits=bits: Quantizer(bits), "bits") for bits in (1, 13, 4.0, "4")],
        *[(lambda scale=scale: Quantizer(4, scale), "full_scale") for scale in (0, np.nan, np.inf, "1")],
        (lambda: Quantizer(4)(GAUSSIAN.symbols), "frames must be"),
        (lambda: Quantizer(4)(Frames([[np.nan + 0j]], [1])), "symbols holds NaN"),
        (lambda: Cascade(AWGN), "channel must be"),
        (lambda: Cascade(lambda frames: frames.symbols)(GAUSSIAN), "channel must return"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
