"""`make test-gnuradio` runs these in GNU Radio's own environment, which has no PyTorch and so no conftest."""

import os
import runpy
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

if "SEMLINK_GNURADIO_BUNDLE" not in os.environ:
    pytest.skip("needs GNU Radio: make test-gnuradio", allow_module_level=True)

import pmt
from gnuradio import channels, gr, pdu

from runtime import InputError, Link
from runtime.adapters.gnuradio import BLOCKS_PATH, FRAME, IN, Receiver, Transmitter, pdu_text, text_pdu

ROOT = Path(__file__).parents[3]
BUNDLE = Path(os.environ["SEMLINK_GNURADIO_BUNDLE"]).absolute()
LONG = "We agree, and " * 20 + "that is all."
TEXTS = ["The vote will take place tomorrow.", LONG, "Pay 512.75 EUR to Zoë by 3 May!"]


@pytest.fixture(scope="module")
def link():
    return Link.load(BUNDLE, threads=1)


class Sink(gr.basic_block):
    def __init__(self):
        super().__init__("sink", None, None)
        self.messages, self.arrived = [], threading.Semaphore(0)
        self.message_port_register_in(IN)
        self.set_msg_handler(IN, self.keep)

    def keep(self, message):
        self.messages.append(message)
        self.arrived.release()


def run(messages, count, *blocks):
    """The first `count` messages out of a running chain of blocks."""
    graph, sink = gr.top_block(), Sink()
    for source, target in zip(blocks, [*blocks[1:], sink], strict=True):
        ports = ["pdus" if "pdu" in block.name() else name for block, name in ((source, "out"), (target, "in"))]
        if "channel_model" in (source.name(), target.name()):
            graph.connect(source, target)
        else:
            graph.msg_connect(source, ports[0], target, ports[1])
    graph.start()
    for message in messages:
        blocks[0].to_basic_block()._post(IN, message)
    arrived = all(sink.arrived.acquire(timeout=60) for _ in range(count))
    graph.stop()
    graph.wait()
    assert arrived
    return sink.messages[:count]


def air(snr_db):
    return (
        pdu.pdu_to_tagged_stream(gr.types.complex_t, "packet_len"),
        channels.channel_model(noise_voltage=10 ** (-snr_db / 20), taps=[0, 0, 0, 1], noise_seed=1),
        pdu.tagged_stream_to_pdu(gr.types.complex_t, "packet_len"),
    )


def symbols_of(message):
    return np.array(pmt.c32vector_elements(pmt.cdr(message)), np.complex64)


def frame_pdu(symbols, metadata=None):
    return pmt.cons(metadata or pmt.make_dict(), pmt.init_c32vector(len(symbols), list(symbols)))


def test_there_is_no_pytorch_here():
    assert find_spec("torch") is None


def test_the_transmitter_gives_the_links_frames(link):
    frames = link.transmit(TEXTS)
    sent = run([pmt.intern(TEXTS[0]), *map(text_pdu, TEXTS[1:])], len(frames), Transmitter(link))
    assert [len(symbols_of(message)) for message in sent] == frames.lengths.tolist()
    np.testing.assert_allclose(np.concatenate(list(map(symbols_of, sent))), frames.symbols[frames.mask], atol=1e-4)


def test_texts_and_their_metadata_cross_the_channel_model(link):
    texts = [*TEXTS * 30, "."]
    messages = [text_pdu(text, pmt.to_pmt({"number": number})) for number, text in enumerate(texts)]
    received = run(messages, 90, Transmitter(link), *air(20), Receiver(BUNDLE, beam=2))
    assert list(map(pdu_text, received)) == texts[:-1]
    assert [pmt.to_python(pmt.car(message)) for message in received] == [{"number": n} for n in range(90)]


def test_the_noise_voltage_gives_its_snr(link):
    frames = link.transmit(TEXTS * 20)
    noisy = run(map(text_pdu, [*TEXTS * 20, "."]), len(frames), Transmitter(link), *air(6))
    error = np.concatenate(list(map(symbols_of, noisy))) - frames.symbols[frames.mask]
    assert -10 * np.log10(np.mean(np.abs(error) ** 2)) == pytest.approx(6, abs=0.15)


def test_an_empty_text_arrives_empty(link):
    assert list(map(pdu_text, run(map(text_pdu, ["", "Yes."]), 2, Transmitter(link), Receiver(link)))) == ["", "Yes."]


def test_a_frame_with_no_metadata_is_a_text(link):
    bare = [frame_pdu(symbols_of(message)) for message in Transmitter(link).process([text_pdu(LONG)])]
    assert len(bare) == 3
    assert "".join(" " + pdu_text(message) for message in Receiver(link).process(bare)).split() == LONG.split()


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_text_that_lost_a_frame_comes_out_with_the_rest(link, lost):
    sent, receiver = Transmitter(link).process([text_pdu(LONG), text_pdu("Yes.")]), Receiver(link)
    del sent[lost]
    partial, whole = (pdu_text(out) for message in sent for out in receiver.process([message]))
    assert whole == "Yes."
    assert 0.6 * len(LONG) < len(partial) < 0.7 * len(LONG)


def test_bad_messages_are_dropped_with_their_cause_and_spoil_no_other(link, capfd):
    transmitter, receiver = Transmitter(link), Receiver(link)
    bad_texts = [pmt.from_long(5), frame_pdu([1j]), pmt.cons(pmt.make_dict(), pmt.init_u8vector(1, [255]))]
    (good,) = run([*bad_texts, text_pdu("Yes.")], 1, transmitter)
    labels = pmt.init_s64vector(4, [7, 0, 0, 1]), pmt.from_long(1)
    bad_frames = [text_pdu("No."), frame_pdu([1j] * 12), frame_pdu([1j] * 256), frame_pdu([complex("nan")] * 24)]
    bad_frames += [pmt.cons(pmt.dict_add(pmt.make_dict(), FRAME, label), pmt.cdr(good)) for label in labels]
    _, received = run([*bad_frames, frame_pdu([3e38j] * 24), good], 2, receiver)
    assert (pdu_text(received), transmitter.dropped, receiver.dropped) == ("Yes.", 3, 6)
    logged = "".join(capfd.readouterr())
    for cause in ("PDU of bytes", "UTF-8", "complex", "whole tokens", "NaN", "another model", "semlink_frame"):
        assert cause in logged
    with pytest.raises(InputError, match="beam"):
        Receiver(link, beam=0)


def test_the_example_script_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", str(BUNDLE)])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(ROOT / "examples/gnuradio_link.py"))
    assert capsys.readouterr().out.splitlines() == [TEXTS[0], TEXTS[2]]


def test_companion_compiles_the_flowgraph_and_it_runs(tmp_path):
    environment = os.environ | {"GRC_BLOCKS_PATH": str(BLOCKS_PATH), "HOME": str(tmp_path)}
    grcc = [os.environ.get("SEMLINK_GRCC", "grcc"), "-o", tmp_path, ROOT / "examples/gnuradio_link.grc"]
    compiled = subprocess.run(grcc, env=environment, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stdout + compiled.stderr
    graph = runpy.run_path(str(tmp_path / "deepsc_flowgraph.py"))["deepsc_flowgraph"](bundle=str(BUNDLE), snr_db=15)
    sink = Sink()
    graph.msg_connect(graph.receiver, "out", sink, "in")
    graph.start()
    arrived = sink.arrived.acquire(timeout=60)
    graph.stop()
    graph.wait()
    assert arrived
    assert pdu_text(sink.messages[0]) == TEXTS[0]


def test_the_benchmark_times_these_blocks():
    command = [sys.executable, "-m", "bench.adapters", "--bundle", BUNDLE, "--seconds", "0.01", "--batch", "4"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "GNU Radio receiver" in result.stdout
