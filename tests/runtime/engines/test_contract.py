"""The contract that every registered engine keeps. With no GPU, `fused` runs in Triton's interpreter."""

from functools import partial

import numpy as np
import pytest
import torch

from runtime import AWGN, Frames, Rayleigh, Rician
from runtime.bundle.golden import TOLERANCES, tensor_error
from tests.conftest import GPU, assert_parity, engine_variants, open_link, random_frames

TOKENS = random_frames([9, 12, 2, 6])


@pytest.fixture(params=engine_variants())
def link(request, odd):
    return open_link(odd, request.param)


@pytest.fixture(scope="module")
def noisy(odd):
    return AWGN(10, seed=0)(open_link(odd, "torch").transmit_tokens(TOKENS))


def test_it_is_what_its_spec_states(link):
    spec = link.engine_spec
    assert link.engine == spec.name
    assert link.precision in spec.precisions
    assert link.device in spec.devices or not GPU
    assert isinstance(link._pipeline.engine.asarray(TOKENS), np.ndarray) == (spec.arrays == "numpy")


def test_symbols_follow_torch_and_have_unit_energy(link, odd):
    frames, expected = link.transmit_tokens(TOKENS), open_link(odd, "torch").transmit_tokens(TOKENS)
    assert (frames.symbols.dtype, frames.lengths.tolist()) == (np.complex64, [27, 36, 6, 18])
    assert tensor_error(frames.symbols, expected.symbols) <= TOLERANCES[link.precision].tensor
    assert not frames.symbols[~frames.mask].any()
    assert (abs(frames.symbols) ** 2).sum(1) == pytest.approx(frames.lengths, rel=1e-4)


def test_greedy_decoding_obeys_the_parity_rule(link, odd, noisy):
    found = link.receive_tokens(noisy)
    assert (found.dtype, found.shape) == (np.int32, (4, 12))
    assert len({tuple(row) for row in found.tolist()}) == 4
    assert_parity(odd, link.precision, noisy, found)


@pytest.mark.parametrize(("beam", "penalty"), [(4, 0.0), (3, 0.6)])
def test_beam_search_follows_torch(link, odd, noisy, beam, penalty):
    if link.precision == "int8":
        pytest.skip("int8 moves a random model's scores by more than its hypotheses differ")
    few = Frames(noisy.symbols[:2], noisy.lengths[:2])
    expected = open_link(odd, "torch").receive_tokens(few, beam, penalty)
    assert link.receive_tokens(few, beam, penalty).tolist() == expected.tolist()


@pytest.mark.parametrize("beam", [1, 2])
def test_a_frame_decodes_alike_alone_and_in_any_order(link, noisy, beam):
    together = link.receive_tokens(Frames(noisy.symbols[[3, 0]], noisy.lengths[[3, 0]]), beam)
    junk = np.where(noisy.mask, noisy.symbols, np.nan)
    reordered = link.receive_tokens(Frames(junk[[0, 2, 3]], noisy.lengths[[0, 2, 3]]), beam)
    alone = link.receive_tokens(Frames(noisy.symbols[:1, :27], [27]), beam)
    assert together.tolist() == reordered[[2, 0]].tolist()
    assert alone[0].tolist() == together[1].tolist()


@pytest.mark.parametrize(
    "channel",
    [
        partial(AWGN, 8, 2**63 + 5),
        partial(Rayleigh, 8, 1, first_frame=2**40),
        partial(Rician, 8, 1, k_factor=3, equalizer="mmse", fading="symbol"),
    ],
    ids=["awgn", "rayleigh", "rician"],
)
@pytest.mark.parametrize("blank", [True, False])
def test_send_equals_its_three_steps(link, odd, channel, blank):
    if not blank and link.engine_spec.own_pipeline:
        pytest.skip("the interpreter is slow, and only a shared pipeline takes another way where no frame is blank")
    tokens = TOKENS[[0, 1, 3]] * np.int32([[1], [not blank], [1]])
    medium = channel()
    found = link.send_tokens(tokens.astype(np.int64), medium)
    assert medium.next_frame - channel().next_frame == 3
    assert found[1].any() != blank
    assert_parity(odd, link.precision, channel()(link.transmit_tokens(tokens)), found)


def test_huge_symbols_overflow_nothing(link, odd, noisy):
    frames = Frames(noisy.symbols[[0, 3, 3]] * np.array([[1], [1e4], [1e37]], np.float32), noisy.lengths[[0, 3, 3]])
    found = link.receive_tokens(frames)
    assert found[0].tolist() == link.receive_tokens(noisy)[0].tolist()
    assert found[1].tolist() == found[2].tolist()
    if link.precision != "int8":  # whose fixed scales clip such values
        assert_parity(odd, link.precision, frames, found)


def test_tensors_in_give_tensors_out(link):
    tokens = torch.tensor(TOKENS[:1], device=link.device)
    frames = AWGN(9, seed=0)(link.transmit_tokens(tokens))
    results = frames.symbols, frames.lengths, link.receive_tokens(frames), link.send_tokens(tokens, AWGN(9, seed=0))
    assert all(isinstance(x, torch.Tensor) and x.device == tokens.device for x in results)
    assert results[3].tolist() == link.send_tokens(TOKENS[:1], AWGN(9, seed=0)).tolist()


def test_inputs_a_b_a_give_three_answers_that_belong_to_the_caller(link):
    first, other, again = (link.send_tokens(TOKENS[[i]]) for i in (0, 2, 0))
    assert first.tolist() == again.tolist() != other.tolist()
    assert not np.shares_memory(first, again)


def test_no_frames_give_no_results(link):
    assert link.send_tokens(TOKENS[:0]).shape == (0, 12)
    assert link.receive(link.transmit([])) == link.send([], AWGN(3)) == []


@pytest.mark.parametrize("engine", ["onnx-fp32", "onnx-fp16"])
@pytest.mark.parametrize("batch", [1, 3, 64])
@pytest.mark.parametrize("length", [2, 12])
def test_graphs_run_at_any_shape(odd, engine, batch, length):
    link = open_link(odd, engine)
    frames = link.transmit_tokens(random_frames([length] * batch, positions=length))
    assert_parity(odd, link.precision, frames, link.receive_tokens(frames))


@pytest.mark.parametrize("engine", ["torch", "onnx-fp32", "fused-frame"])
def test_the_shipped_model_carries_a_sentence(shipped, engine):
    text = "Pay 512.75 EUR to Zoë by 3 May!"
    assert open_link(shipped, engine).send([text], AWGN(12, seed=0)) == [text]
