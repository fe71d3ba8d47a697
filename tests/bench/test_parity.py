"""Each of the benchmark's parity checks passes on a sound model, and fails on a damaged one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bench.models.autoencoder import speed as autoencoder_speed
from bench.models.translator.speed import CTranslate2Translator
from bench.parity import compare
from bench.speed import tune
from bench.speed.systems import Case
from bench.workload import SAMPLES
from reference import TorchEngine, load_model
from runtime import Link
from runtime.bundle import Bundle
from runtime.errors import ParityError
from runtime.models.autoencoder.adaptation import Adaptation
from runtime.models.autoencoder.model import Autoencoder
from runtime.models.translator.translator import Translator
from tests.conftest import RELEASED, open_link, random_frames, standard
from tests.models import translator


def with_network(kind, bundle):
    """A model on PyTorch, and the network that it runs, to be damaged after the check at load."""
    network = load_model(Bundle(bundle))
    return kind.load(bundle, TorchEngine(network.stages())), network


def shuffle(layer):
    for parameter in layer.parameters():
        parameter.copy_(parameter.roll(1, 0))


def sentences(link, count):
    return link.tokenize(SAMPLES.read_text("utf-8").splitlines()[:count])[0]


@pytest.mark.parametrize("beam", [1, 2])
@pytest.mark.parametrize("damaged", ["output", "channel_encoder.down"])
def test_a_damaged_link_fails_in_every_precision(shipped, damaged, beam):
    link, network = with_network(Link, shipped)
    tokens = sentences(link, 4)
    answers = standard(shipped).answers(tokens, Case(beam=beam))
    link.receive_tokens(answers[1], beam)
    for sound in (True, False):
        outputs = link.transmit_tokens(tokens).symbols, link.receive_tokens(answers[1], beam)
        for precision in ("fp32", "fp16", "int8"):
            assert compare(standard(shipped), answers, precision, *outputs, beam).passed == sound
        shuffle(network.get_submodule(damaged))


@pytest.mark.parametrize("place", [0, 3, -1], ids=["start mark", "word", "padding"])
def test_one_wrong_token_fails_an_int8_beam(shipped, place):
    answers = standard(shipped).answers(sentences(open_link(shipped, "torch"), 4), Case(beam=2))
    tokens = answers[2].copy()
    tokens[tokens[:, -1].argmin(), place] = 500
    assert not compare(standard(shipped), answers, "int8", answers[0].symbols, tokens, 2).passed


def test_an_int8_beam_that_searches_greedily_fails(shipped):
    link = open_link(shipped, "onnx-fp32")
    answers = standard(shipped).answers(sentences(link, 32), Case(snr_db=-1, beam=4))
    parity = compare(standard(shipped), answers, "int8", answers[0].symbols, link.receive_tokens(answers[1]), 4)
    assert parity.logit_gap < 2
    assert not parity.passed


def test_a_sound_int8_beam_passes_though_it_differs(odd):
    link, tokens = open_link(odd, "onnx-int8"), random_frames([9] * 24)
    answers = standard(odd).answers(tokens, Case(snr_db=0, beam=4))
    outputs = link.transmit_tokens(tokens).symbols, link.receive_tokens(answers[1], 4)
    parity = compare(standard(odd), answers, "int8", *outputs, 4)
    assert parity.passed
    assert parity.identical < 1


def test_tuning_fails_the_settings_that_decode_wrongly(odd, monkeypatch, capsys):
    sound, (damaged, network) = open_link(odd, "torch"), with_network(Link, odd)
    shuffle(network.decoder)
    monkeypatch.setattr(tune, "ProcessPoolExecutor", lambda *_, **__: ThreadPoolExecutor(1))
    monkeypatch.setattr(tune, "CANDIDATES", [tune.Candidate({"window": 1}, 3), tune.Candidate({}, 3)])
    monkeypatch.setattr(tune, "_link", lambda path, candidate: sound if candidate.changes else damaged)
    with pytest.warns(match="the defaults failed"), pytest.raises(ParityError, match="default settings"):
        tune.tune_settings(odd, random_frames([5, 6, 7, 8]))
    assert [line.split()[2] for line in capsys.readouterr().out.splitlines()[1:]] == ["100.0%", "FAIL"]


def test_a_damaged_autoencoder_is_not_timed(monkeypatch):
    bundle = RELEASED / "autoencoder"
    model, network = with_network(Autoencoder, bundle)
    monkeypatch.setattr(autoencoder_speed, "_adaptations", lambda *_: {"plain": Adaptation()})
    monkeypatch.setattr(autoencoder_speed, "_SYMBOLS_IN_TURN", 64)
    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: None)
    autoencoder_speed.measure_speed(model, bundle, ["eager"], [1], 0.001)
    shuffle(network.decoder)
    with pytest.raises(ParityError, match="decides otherwise"):
        autoencoder_speed.measure_speed(model, bundle, ["eager"], [1], 0.001)


def test_a_damaged_translator_is_not_timed(tmp_path_factory):
    pytest.importorskip("ctranslate2")
    bundle = translator.bundle(tmp_path_factory)
    model, network = with_network(Translator, bundle)
    peer, texts = CTranslate2Translator(bundle, model), [source for source, _ in translator.pairs(8, 5)]
    assert peer.agreement(texts).endswith("8 of 8.")
    shuffle(network.output)
    with pytest.raises(ParityError, match="too few"):
        peer.agreement(texts)
