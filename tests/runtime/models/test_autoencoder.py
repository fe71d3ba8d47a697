"""`runtime.Autoencoder` on every engine, and the commands around it."""

import csv
import json
import pickle
import re
import shlex
import shutil
import tracemalloc
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy.io import loadmat, savemat
from scipy.sparse import eye
from typer.testing import CliRunner

from bench.sweep import Settings, run_sweep
from export.build import export_bundle
from reference import TorchEngine, load_model
from reference.bundle.checkpoint import new_checkpoint, save_bundle
from reference.models.autoencoder.adapting import Adapter
from reference.models.autoencoder.tasks import collect
from runtime import AWGN, Adaptation, Autoencoder, InputError, ParityError, ScaledAWGN
from runtime.arrays import from_pairs, to_numpy, to_pairs
from runtime.bundle import Bundle
from runtime.channels.constellations import qam
from runtime.models.autoencoder import regions
from tests.conftest import ROOT, command, open_model
from tests.models import autoencoder
from tests.reference.models.test_autoencoder_learning import TYPES, typed

MESSAGES = np.arange(200) % 16
PAGE = (ROOT / "docs/autoencoder.md").read_text("utf-8")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return autoencoder.bundle(tmp_path_factory)


@pytest.fixture
def model(bundle):
    return Autoencoder.load(bundle, "onnx", threads=2)


@pytest.fixture(scope="module")
def adaptations(bundle):
    adapter = Adapter(load_model(Bundle(bundle)))
    few = collect(ScaledAWGN(adapter.trained.points, 14, 0, iq_imbalance=0.3), 10)
    affine = adapter.affine(few, 0.1).adaptation
    hard = Adaptation("affine", affine.parameters, hard=True)
    return {"plain": None, "affine": affine, "hard": hard, "gaussian": adapter.gaussian(few)}


def on_torch(bundle, adaptation=None):
    model = Autoencoder.load(bundle, TorchEngine.load(bundle))
    model.set_adaptation(adaptation)
    return model


def assert_follows(model, plain, channel, tolerance):
    """Every entry point agrees with PyTorch, near ties aside."""
    messages = MESSAGES % model.config.messages
    received = channel.moved(channel.points).carry(messages)
    odds, decided = plain.probabilities(received), model.receive(received)
    assert np.allclose(model.probabilities(received), odds, atol=tolerance)
    assert (odds[np.arange(200), decided] >= odds.max(1) - tolerance).all()
    assert (model.send(messages, channel.moved(channel.points)) != decided).sum() <= 1
    assert abs(model.count_errors(channel.moved(channel.points), 200) - (decided != messages).sum()) <= 1


@pytest.mark.parametrize("engine", ["onnx-fp32", "onnx-fp16", "driver-ort", "trt-fp32", "onnx-cuda-fp32", "fused"])
def test_a_running_model_takes_new_adaptations_on_every_engine(bundle, adaptations, engine):
    if engine == "fused":
        pytest.importorskip("triton")
    model = Autoencoder.load(bundle, engine) if engine == "fused" else open_model(Autoencoder, bundle, engine)
    for name in ("affine", "gaussian", "plain"):
        model.set_adaptation(adaptations[name])
        channel = model.channel("awgn", 12, 1, iq_imbalance=0.3)
        assert_follows(model, on_torch(bundle, adaptations[name]), channel, 0.03 if model.precision == "fp16" else 1e-3)


@pytest.mark.parametrize(("kind", "name"), list(zip(TYPES[1:], ["ricean", "mixture", "rayleigh"], strict=True)))
def test_the_kernel_runs_every_type_and_channel(tmp_path, kind, name):
    pytest.importorskip("triton")
    save_bundle(new_checkpoint(typed(kind), None, "", "test"), tmp_path / "bundle")
    model = Autoencoder.load(tmp_path / "bundle", "fused")
    parameters = model.adaptation.parameters * 1.05
    model.set_adaptation(parameters)
    options = {"components": (3, 6), "turn_deg": 30} if name == "mixture" else {}
    channel = model.channel(name, 3, 2**64 - 1, **options)
    assert_follows(model, on_torch(tmp_path / "bundle", parameters), channel, 0.03)


def test_a_kernel_with_a_wrong_channel_is_refused(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    save_bundle(new_checkpoint(typed("standard"), None, "", "test"), tmp_path / "bundle")
    monkeypatch.setattr("runtime.models.autoencoder.triton.launcher.signed", lambda seed: 0)
    with pytest.raises(ParityError, match="UniformGain"):
        Autoencoder.load(tmp_path / "bundle", "fused")


def test_each_form_of_the_kernel_compiles_once_for_sm_90():
    pytest.importorskip("triton")
    result = command("-m", "tests.compile_autoencoder", 90, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert [row["stack"] <= 64 for row in json.loads(result.stdout)] == [True] * 5


def test_an_estimation_type_exports_and_draws_its_regions(tmp_path):
    export_bundle(new_checkpoint(typed("symbol_estimation_map"), None, "", "test"), tmp_path / "bundle", ["fp32"])
    model = Autoencoder.load(tmp_path / "bundle", "onnx")
    assert_follows(model, on_torch(tmp_path / "bundle"), model.channel("awgn", 3, 0), 1e-3)
    counts = [model.count_errors(model.channel("awgn", 3, 0), regions.DRAW_AFTER) for _ in range(2)]
    assert counts[0] == pytest.approx(counts[1], abs=1)


@pytest.mark.parametrize("name", ["plain", "affine", "hard", "gaussian"])
def test_the_grid_of_regions_changes_no_decision(model, adaptations, monkeypatch, name):
    monkeypatch.setattr(regions, "SIDE", 192)
    model.set_adaptation(adaptations[name])
    symbols = from_pairs(np.random.default_rng(0).normal(0, 0.6, (100_000, 2)).astype(np.float32))
    symbols[:2] = [[1e9], [-1e9j]]
    expected = model.receive(symbols)
    monkeypatch.setattr(regions, "DRAW_AFTER", 50_000)
    assert np.array_equal(model.receive(symbols), expected)
    assert [model.receive(symbols[i : i + 1]).item() for i in range(100)] == expected[:100].tolist()
    assert name == "hard" or (model._receiver.regions._grid[1] >= 0).mean() > 0.2


def test_results_depend_on_neither_batch_nor_library(model):
    messages = np.random.default_rng(0).integers(16, size=70_000)
    received = model.channel("awgn", 10, 0)(model.transmit(messages))
    decided = model.send(messages, model.channel("awgn", 10, 0))
    assert (received.dtype, received.shape, decided.dtype) == (np.complex64, (70_000, 1), np.int32)
    assert np.array_equal(model.receive(received[::-1, 0])[::-1], decided)
    assert [model.receive(received[i : i + 1]).item() for i in range(20)] == decided[:20].tolist()
    assert torch.equal(model.receive(torch.from_numpy(received)), torch.from_numpy(decided))
    assert np.array_equal(to_numpy(model.send(torch.arange(16))), np.arange(16))
    assert (model.send([], model.channel("awgn")).shape, model.probabilities(received[:0]).shape) == ((0,), (0, 16))
    assert model.count_errors(np.negative, 160) == 10 * (model.receive(-model.constellation) != np.arange(16)).sum()


def test_counting_takes_constant_memory(bundle):
    model, peaks = Autoencoder.load(bundle, "onnx", threads=1), []
    model.count_errors(channel := model.channel("awgn", 15, 0), 2 * regions.DRAW_AFTER)
    for count in (100_000, 3_000_000):
        tracemalloc.start()
        model.count_errors(channel, count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_pickled_model_keeps_its_adaptation(model, adaptations):
    model.set_adaptation(adaptations["gaussian"])
    assert np.array_equal(pickle.loads(pickle.dumps(model)).adaptation.gaussians, model.adaptation.gaussians)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.transmit([16]), "between 0 and 15"),
        (lambda model: model.transmit([0.5]), "must be integers"),
        (lambda model: model.receive(np.ones((3, 2))), "must be complex"),
        (lambda model: model.receive(np.ones((3, 2), complex)), r"shape \[n, 1\]"),
        (lambda model: model.receive([1j, np.nan]), "NaN.* row 1"),
        (lambda model: model.send([1], AWGN(3)), "one for symbols"),
        (lambda model: model.send([1], ScaledAWGN(qam(4), 3)), "another constellation"),
        (lambda model: model.send([1, 2], lambda x: x[:1]), "as many rows"),
        (lambda model: model.count_errors(None, -1), "count must be"),
        (lambda model: model.set_adaptation(np.ones(49)), r"\[50\] finite real numbers"),
        (lambda model: model.set_adaptation(np.zeros(50)), "deviation by 0"),
        (lambda model: model.set_adaptation(Adaptation("gaussian")), "gaussians must be"),
        (lambda model: model.set_adaptation(ROOT / "tests/released/autoencoder"), "not adapted from this model"),
    ],
)
def test_bad_arguments_are_refused(bundle, call, message):
    with pytest.raises(InputError, match=message):
        call(open_model(Autoencoder, bundle, "onnx-fp32"))


def invoke(line):
    _, _, package, *arguments = shlex.split(line)
    result = CliRunner().invoke(import_module(f"{package}.__main__").app, arguments, catch_exceptions=False)
    torch.set_flush_denormal(False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def home(bundle, tmp_path, monkeypatch):
    """A folder as the page's first two commands leave it."""
    shutil.copytree(bundle, tmp_path / "bundles/autoencoder")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    return tmp_path


def page_command(words):
    return next(line for line in PAGE.splitlines() if line.startswith(f"python -m {words}"))


def read_csv(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_the_pages_example_and_commands(home, bundle, capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names := {})
    before, after = map(int, capsys.readouterr().out.split())
    assert after < 0.8 * before
    assert invoke(page_command("reference adapt")) == "bundles/adapted\n"
    old, new = Bundle(bundle), Bundle(adapted := home / "bundles/adapted")
    assert (new.graphs("fp16"), (home / "regions.png").read_bytes()[1:4]) == (old.graphs("fp16"), b"PNG")
    expected = names["model"].receive(names["received"]).tolist()
    assert list(map(int, invoke(page_command("runtime decode")).split())) == expected
    model = on_torch(bundle, adapted)
    assert model.receive(names["received"]).tolist() == expected
    for points in (np.load(adapted / "constellation_autoencoder.npy"), loadmat(adapted / "symbols.mat")["SYMBOLS"]):
        assert (points.dtype, points.tolist()) == (np.float32, to_pairs(model.constellation).tolist())
    assert np.array_equal(loadmat(adapted / "labels.mat")["Labels"], np.eye(16))
    assert np.array_equal(np.load(adapted / "adaptation_params.npy"), model.adaptation.parameters)
    assert "QAM" in invoke(page_command("bench sweep") + " --samples 2000 --no-plots")


@pytest.mark.parametrize("gain", [1, 10])
def test_decode_tells_of_samples_at_another_scale(home, model, gain):
    savemat("a.mat", {"RX": gain * model.transmit(MESSAGES), "unused": eye(2, dtype=bool, format="csc")})
    result = command("-m", "runtime", "decode", "--data", "a.mat")
    assert result.stdout.split() == list(map(str, model.receive(gain * model.transmit(MESSAGES))))
    assert bool(re.search(r"energy is \+(19|20)\.\d dB", result.stderr)) == (gain == 10)


@pytest.mark.parametrize("name", ["plain", "affine", "gaussian"])
@pytest.mark.parametrize("count", [8, 80, 5000])
def test_a_gain_is_found_in_few_samples_or_many(model, adaptations, name, count):
    model.set_adaptation(adaptations[name])
    channel = model.channel("awgn", 17, 0, iq_imbalance=0 if name == "plain" else 0.3)
    received = channel.carry(np.random.default_rng(0).integers(16, size=count))
    assert model.stray_gain_db(received) == 0
    for gain_db in (-60, -8, 8, 20):
        assert model.stray_gain_db(10 ** (gain_db / 20) * received) == pytest.approx(gain_db, abs=1.5)


def test_neither_weak_messages_nor_more_noise_are_taken_for_a_gain(model):
    weakest = np.abs(model.constellation[:, 0]).argsort()[MESSAGES % 8]
    assert model.stray_gain_db(model.channel("awgn", 17, 0).carry(weakest)) == 0
    assert model.stray_gain_db(model.channel("awgn", 8, 0).carry(MESSAGES)) == 0
    assert model.stray_gain_db(model.constellation[:0]) == 0


def decode_notes(**arrays):
    np.savez("a.npz", **arrays)
    return CliRunner().invoke(import_module("runtime.__main__").app, ["decode", "--data", "a.npz"]).stderr


def test_decode_doubts_one_sample_and_labels_from_1(home, model):
    strongest = model.constellation[[np.abs(model.constellation).argmax()]]
    assert re.search(r"too few samples.*Multiply the samples by", decode_notes(rx=10 * strongest), re.S)
    assert "count from 1" in decode_notes(rx=model.constellation[:15], labels=np.arange(1, 16))
    assert not re.search("too few|Note", decode_notes(rx=model.constellation[1:], labels=np.arange(1, 16)))


def test_adapt_keeps_a_file_in_the_plots_way_and_refuses_an_idle_objective(home, model, monkeypatch):
    monkeypatch.setattr("reference.models.autoencoder.plot.plot_regions", lambda *arguments: b"regions")
    np.savez("a.npz", rx=model.constellation, labels=np.arange(16))
    (home / "a.png").write_bytes(b"a photograph")
    line = "python -m reference adapt bundles/autoencoder --data a.npz --out new --plot a.png --method "
    for _ in range(2):
        invoke(line + "rescale")
    kept = {path.name: path.read_bytes() for path in home.glob("a.png*")}
    assert kept == {"a.png": b"regions", "a.png.old-1": b"a photograph"}
    with pytest.raises(InputError, match="no discriminative objective"):
        invoke(line + "channel-model --objective discriminative")


def test_a_bad_file_gives_one_message_and_no_bundle(home, model):
    np.savez("bad.npz", tx=from_pairs(qam(4)), rx=model.constellation)
    result = command("-m", "reference", "adapt", "bundles/autoencoder", "--data", "bad.npz", "--out", "new", cwd=home)
    assert (result.returncode, result.stdout, (home / "new").exists()) == (2, "", False)
    assert re.fullmatch(r"Error: bad\.npz: tx is not the bundle's constellation.*\n", result.stderr)


def test_a_sweep_counts_what_the_model_does(bundle, model, tmp_path):
    channels = {"a": "awgn", "b": "ricean", "own": lambda frames: frames}
    settings = Settings(
        bundles=[bundle], channels=channels, snr_db=[13.01], samples=20_000, baselines=["qam", "optimal"], engine="onnx"
    )
    rows = run_sweep(settings, tmp_path, plots=False).rows
    ours, qams, optimal = np.reshape([row["ser"] for row in rows], (3, 3))
    assert ours[0] == model.count_errors(model.channel("awgn", 13.01, 0), 20_000) / 20_000
    assert ours[2] == pytest.approx(ours[0], abs=0.001)
    assert qams == pytest.approx([0.0673, 0.154, 0.0673], rel=0.08)
    assert (optimal < ours).all()
    assert all(row["ser_low"] < row["ser"] < row["ser_high"] for row in rows)


QUICK = " --samples 2 --trials 2 --slow-trials 1 --test-symbols 800 --steps 12 --fine-tune-epochs 2"


def test_reproduce_writes_every_table_and_file(home, monkeypatch):
    monkeypatch.setattr("reference.models.autoencoder.affine.MAX_ITERATIONS", 3)
    monkeypatch.setattr("reference.models.autoencoder.tasks._VALIDATION_MESSAGES", 160)
    printed = invoke(page_command("bench reproduce").partition(" --samples")[0] + QUICK + " --pair mixtures")
    assert all(word in printed for word in ("Fine-tune last", "Pilot-based", "Retrained", "0.1353", "16-QAM"))
    folder = home / "results/tables/mixtures"
    rates = json.loads((folder.parent / "results.json").read_text())["pairs"]["mixtures"]["rates"]
    assert loadmat(folder / "ber_adapted.mat")["BER"].item() == pytest.approx(np.mean(rates["affine"]["2"]))
    assert re.fullmatch(
        r"channel_train,autoencoder_train\n\d+\.\d{4},\d+\.\d{4}\n", (folder / "time_training.csv").read_text()
    )
    assert [row[0] for row in read_csv(folder / "time_adaptation.csv")] == ["n_adapt_samples", "2"]
    assert list(map(len, read_csv(folder / "ber_vs_snr_adaptation.csv"))) == [6, 6]
    assert list(map(len, read_csv(folder / "metrics_autoencoder.csv"))) == [11, 11]

    samples = collect(ScaledAWGN(qam(4), 20, 0, iq_imbalance=0.2), 10)
    np.savez("measured.npz", tx=qam(4)[samples.messages], rx=samples.values)
    assert "Measured channel" in invoke("python -m bench reproduce autoencoder --out m --data measured.npz" + QUICK)


def test_the_speed_benchmark_runs(home, monkeypatch):
    monkeypatch.setattr("reference.models.autoencoder.affine.MAX_ITERATIONS", 3)
    printed = invoke(page_command("bench speed") + " --batch 64 --seconds 0.001")
    assert len(re.findall(r"\| (plain|affine|gaussian) .*\dx", printed)) == 6
    assert "1,000 messages" in invoke("python -m bench speed autoencoder --long-run 1000")
