import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

phy = pytest.importorskip("sionna.phy")

from bench.adapters import adapters  # noqa: E402
from bench.metrics.text import score_texts  # noqa: E402
from reference import TorchEngine  # noqa: E402
from reference.sionna import TrainableLink, TrainableReceiver  # noqa: E402
from runtime import AWGN, Frames, InputError, Link  # noqa: E402
from runtime.adapters.sionna import Receiver, Transmitter, from_grid, to_grid  # noqa: E402
from tests.conftest import GPU, ROOT, open_link, random_frames  # noqa: E402

TEXTS = ["The vote will take place tomorrow.", "", "We agree, and " * 20 + "that is all."]
DEVICES = ["cpu", *(["cuda:0"] if GPU else [])]


@pytest.fixture(scope="module")
def link(shipped):
    return open_link(shipped, "onnx-fp32")


def resource_grid(streams=1, transmitters=1):
    return phy.ofdm.ResourceGrid(
        4, 12, 30e3, transmitters, streams, pilot_pattern="kronecker", pilot_ofdm_symbol_indices=[1], device="cpu"
    )


def ofdm(frames, no=1e-3):
    """TDL fading, two receive antennas, least squares and LMMSE."""
    grid, on = resource_grid(), {"device": "cpu"}
    tdl = phy.channel.tr38901.TDL("A", 30e-9, 3.5e9, num_rx_ant=2, **on)
    y = phy.channel.OFDMChannel(tdl, grid, True, **on)(
        phy.ofdm.ResourceGridMapper(grid, **on)(to_grid(frames, grid)), no
    )
    equalizer = phy.ofdm.LMMSEEqualizer(grid, phy.mimo.StreamManagement(np.ones((1, 1), int), 1), **on)
    x_hat, no_eff = equalizer(y, *phy.ofdm.LSChannelEstimator(grid, **on)(y, no), no)
    return from_grid(x_hat, frames, grid, no_eff)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["torch", "onnx-fp32", "onnx-fp16", "onnx-int8", *(["fused-frame"] if GPU else [])])
def test_the_blocks_give_the_links_results_on_the_tensors_device(odd, engine, device):
    link, tokens = open_link(odd, engine), random_frames([4, 3], positions=4)
    frames = Transmitter(link)(torch.tensor(tokens, dtype=torch.int64, device=device))
    found = Receiver(link, "tokens")(frames)
    assert frames.symbols.device == frames.lengths.device == found.device == torch.device(device)
    assert np.array_equal(frames.symbols.cpu(), link.transmit_tokens(tokens).symbols)
    assert torch.equal(found, link.receive_tokens(frames))


def test_texts_cross_ofdm_in_a_sequential_model(link):
    phy.config.seed = 0
    transmitter, receiver = Transmitter(link, device="cpu"), Receiver(link, beam=2, device="cpu")
    assert isinstance(transmitter, phy.Block)
    assert receiver(ofdm(transmitter(TEXTS))) == TEXTS
    assert torch.nn.Sequential(transmitter, receiver)(np.array(TEXTS)) == TEXTS
    assert receiver(transmitter([])) == []


def test_a_compiled_model_steps_out_for_the_blocks(link):
    transmitter, receiver = Transmitter(link, device="cpu"), Receiver(link, device="cpu")
    assert torch.compile(lambda texts: receiver(transmitter(texts)), backend="eager")(TEXTS) == TEXTS


def test_a_sionna_block_serves_as_a_channel_in_send(link):
    awgn = phy.channel.AWGN(precision="double")
    assert link.send(TEXTS, lambda frames: frames.with_symbols(awgn(frames.symbols, 0.01))) == TEXTS


@given(st.lists(st.integers(0, 40), max_size=6), st.sampled_from([(1, 1), (2, 1), (2, 3)]))
def test_frames_go_onto_a_grid_without_padding_and_come_back(lengths, streams):
    grid = resource_grid(*streams)
    frames = AWGN(0, seed=0)(Frames(torch.zeros(len(lengths), 40, dtype=torch.complex64), lengths))
    x = to_grid(frames.with_symbols(frames.symbols + ~frames.mask), grid)
    assert x.shape[1:] == (streams[1], streams[0], 36)
    assert x.count_nonzero() == sum(lengths) > x.numel() - x.shape[1:].numel()
    found = from_grid(x, frames, grid, x.abs())
    assert torch.equal(found.symbols, frames.symbols)
    assert torch.allclose(found.noise_variance, frames.symbols.abs())


def test_sionnas_awgn_gives_our_curve(link):
    phy.config.seed = 0
    texts = (ROOT / "bench/samples.txt").read_text("utf-8").splitlines()
    frames, receiver = Transmitter(link)(texts), Receiver(link)
    for snr_db in (0, 3, 6):
        theirs = receiver(frames.with_symbols(phy.channel.AWGN()(frames.symbols, 10 ** (-snr_db / 10))))
        ours = link.send(texts, AWGN(snr_db, seed=0))
        gaps = score_texts(texts, theirs)["bleu1"] - score_texts(texts, ours)["bleu1"]
        assert abs(gaps.mean()) < 1.96 * gaps.std(ddof=1) / len(gaps) ** 0.5 < 0.04


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda link, frames, x: Transmitter("bundles/deepsc"), "link must be"),
        (lambda link, frames, x: Transmitter(link)("One text."), "texts must be a list"),
        (lambda link, frames, x: Transmitter(link)(torch.ones(2, 3)), "ids must be integers"),
        (lambda link, frames, x: Receiver(link, "bits"), "output must be"),
        (lambda link, frames, x: Receiver(link)(frames.symbols), "frames must be"),
        (lambda link, frames, x: Receiver(link)(frames.with_symbols(frames.symbols / 0)), "symbols holds NaN"),
        (lambda link, frames, x: Receiver(link)(Frames(frames.symbols, [12])), "lengths must be whole tokens"),
        (lambda link, frames, x: to_grid(frames, 36), "grid must be"),
        (lambda link, frames, x: from_grid(x[:, 0], frames, resource_grid()), "x_hat must have shape"),
        (lambda link, frames, x: from_grid(x.real, frames, resource_grid()), "x_hat must be complex"),
        (lambda link, frames, x: from_grid(x, frames, resource_grid(), torch.ones(5)), "no_eff must broadcast"),
    ],
)
def test_bad_input_is_named(link, call, cause):
    frames = Transmitter(link, device="cpu")(TEXTS[:1])
    with pytest.raises(InputError, match=cause):
        call(link, frames, to_grid(frames, resource_grid()))


def test_the_trainable_blocks_equal_the_engines(link, shipped):
    trainable = TrainableLink(shipped)
    tokens = trainable.tokenize(TEXTS)
    frames, sent = trainable.transmitter(tokens), tokens[:, 1:] != 0
    assert torch.allclose(frames.symbols, link.transmit_tokens(tokens).symbols, atol=1e-4)
    assert torch.equal(trainable.receiver(frames, tokens).argmax(2)[sent], tokens[:, 1:][sent])
    with pytest.raises(InputError, match="ids must be the tokens"):
        trainable.receiver(frames, tokens.flip(0))
    with pytest.raises(InputError, match="model must be"):
        TrainableReceiver(link)


@pytest.mark.filterwarnings("error")
def test_gradients_cross_ofdm_and_the_tuned_model_is_saved(odd, tmp_path):
    phy.config.seed = 0
    trainable, tokens = TrainableLink(odd), torch.tensor(random_frames([12, 5, 8]))
    tokens = torch.cat([tokens, 0 * tokens[:1]])
    ends = [set(end.parameters()) for end in (trainable.transmitter, trainable.receiver)]
    assert ends[0].isdisjoint(ends[1])
    optimizer, losses = torch.optim.Adam(trainable.parameters(), 1e-3), []
    for _ in range(8):
        optimizer.zero_grad()
        loss = trainable.receiver.loss(ofdm(trainable.transmitter(tokens)), tokens)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert all(
        weight.grad.isfinite().all() and weight.grad.any() for weight in trainable.parameters() if weight.ndim > 1
    )
    assert losses[-1] < 0.9 * losses[0]
    trainable.save(tmp_path / "tuned")
    tuned = Link.load(tmp_path / "tuned", TorchEngine.load(tmp_path / "tuned"))
    assert torch.allclose(tuned.transmit_tokens(tokens).symbols, trainable.transmitter(tokens).symbols, atol=1e-5)
    assert tuned.identity != open_link(odd, "torch").identity
    next(trainable.parameters()).data.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        trainable.save(tmp_path / "tuned")


def test_the_benchmark_times_the_blocks_and_follows_memory(shipped, capsys):
    adapters(shipped, engine="onnx", batch=2, seconds=0.01)
    assert len(re.findall(r"\| Sionna .*% \|", capsys.readouterr().out)) == 3
    adapters(shipped, engine="onnx", calls=4)
    assert "4 calls" in capsys.readouterr().out
