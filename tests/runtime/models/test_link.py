import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import runtime.models.deepsc.link
import runtime.text.chunking
from reference.bundle.writer import Draft
from runtime import AWGN, BundleError, EngineUnavailableError, Frames, InputError, Link, ParityError
from runtime.bundle import Bundle
from runtime.bundle.manifest import GOLDEN
from tests.conftest import command, open_link

TEXTS = ["The vote will take place tomorrow.", "", "We agree, and " * 20 + "that is all.", "It says <END> here."]


@pytest.fixture
def link(shipped):
    return open_link(shipped, "onnx-fp32")


def test_long_and_empty_texts_keep_their_places(link):
    frames = link.transmit(TEXTS)
    assert frames.text_index.tolist() == [0, 1, 2, 2, 2, 3]
    assert frames.lengths[1] == 0
    assert link.receive(frames) == link.receive(AWGN(15, seed=0)(frames), beam=4) == link.send(TEXTS) == TEXTS
    assert link.send(["", ""], AWGN(-10)) == ["", ""]


def test_the_callers_own_channel_works(link):
    frames = link.transmit(TEXTS[:1])
    assert link.receive(frames.with_symbols(frames.symbols.astype(complex) * 1.01)) == TEXTS[:1]
    assert link.receive(Frames(frames.symbols, frames.lengths.tolist())) == TEXTS[:1]
    assert link.send(TEXTS[:1], lambda sent: sent.with_symbols(-sent.symbols)) != TEXTS[:1]


def test_chunks_change_no_result_and_are_read_as_needed(link, monkeypatch):
    expected = link.send(TEXTS * 3, AWGN(3, seed=1))
    monkeypatch.setattr(runtime.models.deepsc.link, "_CHUNK_FRAMES", 2)
    monkeypatch.setattr(runtime.text.chunking, "_CHUNK_TEXTS", 2)
    texts = iter(TEXTS * 3)
    stream = link.stream(texts, AWGN(3, seed=1))
    assert [next(stream)] == expected[:1]
    assert 0 < texts.__length_hint__() < 12
    assert list(stream) == expected[1:]


def test_threads_may_share_a_link(link):
    def send(seed):
        return link.send(TEXTS[: 1 + seed % 4], AWGN(3, seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(12))) == list(map(send, range(12)))


SYMBOLS = np.ones((2, 16), np.complex64)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda link: link.send("one string"), "list of strings"),
        (lambda link: link.send([b"bytes"]), "text 1 is a bytes"),
        (lambda link: link.send(["a" * 1_000_001]), "limit"),
        (lambda link: link.send(["a"], 6), "channel must be"),
        (lambda link: link.send(["a"], AWGN), "channel must be"),
        (lambda link: link.send(["a"], lambda frames: frames.symbols), "channel must return"),
        (lambda link: link.send_tokens([[1, 8192, 2]]), "8192"),
        (lambda link: link.send_tokens([[1, 2**32 + 5, 2]]), "4294967301"),
        (lambda link: link.send_tokens([[1, -1, 2]]), "-1"),
        (lambda link: link.send_tokens([[1, 0, 2]]), "Padding"),
        (lambda link: link.send_tokens([[1.0, 2.0]]), "integers"),
        (lambda link: link.send_tokens([1, 2]), "shape"),
        (lambda link: link.send_tokens([[1, 2], [1]]), "shape"),
        (lambda link: link.send_tokens([[5] * 32]), "more than 31"),
        (lambda link: link.receive(SYMBOLS), "Frames"),
        (lambda link: link.receive(Frames(SYMBOLS.real, [16, 16])), "complex"),
        (lambda link: link.receive(Frames(SYMBOLS[0], [16])), "shape"),
        (lambda link: link.receive(Frames(SYMBOLS, [16])), "lengths"),
        (lambda link: link.receive(Frames(SYMBOLS, [16, 24])), "lengths"),
        (lambda link: link.receive(Frames(SYMBOLS, [16, 12])), "whole tokens"),
        (lambda link: link.receive(Frames(SYMBOLS * [[1], [np.nan]], [16, 16])), "NaN.*frame 1"),
        (lambda link: link.receive(Frames(SYMBOLS, [16, 16]).with_symbols(SYMBOLS[:1])), "shape"),
    ],
)
def test_bad_input_is_refused_with_its_cause(link, call, cause):
    with pytest.raises(InputError, match=cause):
        call(link)


def test_a_named_engine_or_precision_never_falls_back(shipped):
    with pytest.raises(EngineUnavailableError, match=r"no int8 graphs.*--precision int8"):
        Link.load(shipped, "onnx", precision="int8")
    with pytest.raises(EngineUnavailableError, match="computes in fp16"):
        Link.load(shipped, "fused", precision="fp32")
    with pytest.raises(InputError, match="no engine 'tensorflow'"):
        Link.load(shipped, "tensorflow")
    link = Link.load(shipped, precision="fp32", threads=1)
    assert (link.engine, link.precision) == ("onnx", "fp32")
    assert "fused" in link.passed_over[0]


def edit_manifest(path, **changes):
    (path / "manifest.json").write_text(json.dumps(json.loads((path / "manifest.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: (path / "onnx/fp32/decode.onnx").write_bytes(b"\x08"), "decode.onnx is truncated.*--bundle"),
        (lambda path: (path / "weights.safetensors").write_bytes(b""), "weights.safetensors is truncated"),
        (lambda path: (path / "tokenizer.json").unlink(), "tokenizer.json is missing"),
        (lambda path: (path / "manifest.json").write_text("{"), "not JSON"),
        (lambda path: (path / "manifest.json").write_text("[]"), "damaged"),
        (lambda path: edit_manifest(path, format=99), "format 99"),
        (lambda path: edit_manifest(path, files={"../other": "0"}), "damaged"),
        (lambda path: edit_manifest(path, tokenizer="bpe"), "damaged"),
        (lambda path: edit_manifest(path, architecture={"vocabulary": 2000}), "damaged"),
        (shutil.rmtree, "no bundle.*python -m export"),
    ],
)
def test_a_damaged_bundle_is_refused_with_a_remedy(odd, tmp_path, damage, cause):
    copy = shutil.copytree(odd, tmp_path / "bundle")
    damage(copy)
    with pytest.raises(BundleError, match=cause):
        Link.load(copy, "onnx")


@pytest.mark.parametrize("tensor", ["sent", "received"])
def test_an_engine_that_misses_the_golden_outputs_does_not_run(odd, tmp_path, tensor):
    bundle, draft = Bundle(odd), Draft(tmp_path / "bundle", tmp_path / "bundle")
    golden = bundle.tensors(GOLDEN)
    wrong = safetensors.numpy.save(golden | {tensor: -golden[tensor]})
    for name in bundle.manifest.files:
        draft.write(name, wrong if name == GOLDEN else bundle.file(name).read_bytes())
    draft.seal(bundle.manifest)
    with pytest.raises(ParityError, match="golden"):
        Link.load(tmp_path / "bundle", "onnx")


def test_the_onnx_engine_needs_no_pytorch(shipped):
    program = f"""
import sys
sys.modules["torch"] = sys.modules["triton"] = None
import runtime
print(runtime.Link.load({str(shipped)!r}).send(["No torch here."], runtime.Rayleigh(40, 0), beam=2))
"""
    result = command("-c", program)
    assert result.stdout == "['No torch here.']\n", result.stderr
