"""What the parity suite leaves out for `fused`: other shapes, the compiler, and a real GPU."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from reference import DeepSC
from reference.bundle.checkpoint import new_checkpoint, save_bundle
from runtime import AWGN, EngineUnavailableError, Link, Rayleigh, Rician
from runtime.arrays import from_pairs
from runtime.bundle.config import LayerConfig
from runtime.bundle.golden import tensor_error
from runtime.models.deepsc.config import Config
from runtime.text.tokens import EOS
from tests.conftest import GPU, ROOT, assert_parity, command, needs_gpu, open_link, random_frames

pytest.importorskip("triton")

KERNELS = {"begin", "accept", "open_beams", "extend_beams", "carry", "best", "top"}
KERNELS |= {"enter", "between", "attention", "receive"}


@pytest.mark.parametrize(("capability", "width"), [(80, 128), (89, 128), (90, 128), (90, 256), (89, 512)])
def test_every_kernel_compiles_and_fits(capability, width):
    result = command("-m", "tests.compile_kernels", capability, width, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert {row["kernel"] for row in report} == KERNELS | ({"transmit", "decode"} if width == 128 else {"remember"})


def random_bundle(path, width, heads, **sizes):
    torch.manual_seed(0)
    layer = LayerConfig(width=width, heads=heads, feed_forward=150)
    sizes = {"vocabulary": 150, "encoder_layers": 1, "decoder_layers": 1, "channel_decoder_width": 70} | sizes
    model = DeepSC(Config(layer=layer, channel_encoder_width=50, **sizes)).requires_grad_(False)
    model.output.bias[EOS] = 2.0
    for parameter in model.parameters():
        parameter.copy_(parameter.half())
    vocabulary = json.dumps({"token_to_idx": {str(i): i for i in range(sizes["vocabulary"])}})
    save_bundle(new_checkpoint(model.eval(), "words", vocabulary, "test"), path)
    return path


@pytest.mark.parametrize(
    ("width", "heads", "sizes"),
    [
        (48, 3, {"max_tokens": 11, "vocabulary": 5, "symbols_per_token": 1}),
        (128, 2, {"max_tokens": 36}),
        (96, 12, {"max_tokens": 8}),
        (200, 5, {"max_tokens": 8, "symbols_per_token": 40}),
        (512, 8, {"max_tokens": 6}),
    ],
)
def test_other_shapes_follow_torch(tmp_path, width, heads, sizes):
    bundle = random_bundle(tmp_path / "bundle", width, heads, **sizes)
    link, plain, longest = open_link(bundle, "fused-frame"), open_link(bundle, "torch"), sizes["max_tokens"]
    for copies in (1, 150) if GPU else (1,):
        tokens = np.tile(random_frames([longest, 3], link.config.vocabulary, longest), (copies, 1))
        frames = plain.transmit_tokens(tokens)
        assert tensor_error(link.transmit_tokens(tokens).symbols, frames.symbols) < 0.005
        assert_parity(bundle, "fp16", frames, link.receive_tokens(frames))
        assert link.receive_tokens(frames, 6).tolist() == plain.receive_tokens(frames, 6).tolist()


def test_too_wide_a_model_is_refused_with_the_reason(tmp_path):
    with pytest.raises(EngineUnavailableError, match=r"fused.*widths up to 512.*520"):
        Link.load(random_bundle(tmp_path / "bundle", 520, 4, max_tokens=4))


@pytest.mark.parametrize(
    "channel",
    [
        lambda: AWGN(3, 7),
        lambda: Rayleigh(3, 2**64 - 1, first_frame=5),
        lambda: Rician(3, 7, equalizer="mmse", fading="symbol"),
    ],
)
def test_the_channel_kernel_equals_the_shared_channel(odd, channel):
    link, tokens = open_link(odd, "fused-frame"), random_frames([12, 5])
    expected = channel()(link.transmit_tokens(tokens)).symbols
    link.send_tokens(tokens, channel())
    inside = from_pairs(link._pipeline._values(2)[:, :12].flatten(1)).cpu().numpy()
    assert tensor_error(inside, expected) < 1e-5


def test_a_subclass_of_a_channel_is_not_fused_away(odd):
    class Silent(AWGN):
        def __call__(self, frames):
            return frames.with_symbols(frames.symbols * 0)

    link, tokens = open_link(odd, "fused-frame"), random_frames([6])
    assert (
        link.send_tokens(tokens, Silent(99)).tolist()
        == link.receive_tokens(Silent(99)(link.transmit_tokens(tokens))).tolist()
    )


@pytest.fixture(scope="module")
def sentences(shipped):
    return open_link(shipped, "torch").tokenize((ROOT / "bench/samples.txt").read_text("utf-8").splitlines())[0]


@needs_gpu
@pytest.mark.parametrize("batch", [1, 3, 16, 64, 200, 300, 1024, 3000, 8192, 9000])
def test_every_bucket_follows_torch_and_repeats_itself(shipped, sentences, batch):
    link, tokens = open_link(shipped, "fused-frame"), sentences[np.arange(batch) % len(sentences)]
    first, _, again = (link.send_tokens(ids, Rayleigh(6, seed=0)) for ids in (tokens, tokens[::-1], tokens))
    assert np.array_equal(first, again)
    received = Rayleigh(6, seed=0)(link.transmit_tokens(tokens))
    assert_parity(shipped, "fp16", received, first)


@needs_gpu
@pytest.mark.parametrize(("batch", "beam"), [(1, 2), (200, 4), (2500, 4), (4, 32), (200, 7)])
def test_beams_follow_torch_at_any_size(shipped, sentences, batch, beam):
    link, tokens = open_link(shipped, "fused-frame"), sentences[np.arange(batch) % len(sentences)]
    received = AWGN(3, seed=0)(link.transmit_tokens(tokens))
    same = link.receive_tokens(received, beam, 0.6) == open_link(shipped, "torch").receive_tokens(received, beam, 0.6)
    assert same.all(1).mean() >= 0.97


@needs_gpu
def test_threads_and_streams_may_share_a_link(shipped, sentences):
    link = open_link(shipped, "fused-frame")

    def send(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            return link.send_tokens(torch.tensor(sentences[: 1 + 7 * seed], device="cuda"), AWGN(3, seed)).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(24))) == list(map(send, range(24)))
