"""What users stored with version 0.3.0 opens whole. The files in `released/` stand for it: never write them again."""

import csv
import shutil

import pytest

import reference
import runtime
from bench.sweep import Settings, run_sweep
from export.models.deepsc.sources import shipped_checkpoint
from runtime.bundle.manifest import IDENTITY
from tests.conftest import RELEASED, open_link

SHIPPED_IDENTITY = "e51846687fb15c4ebcce5b94025307dae88f0063f52d9617512099364da6fdb7"


@pytest.fixture
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    return tmp_path / "released"


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_the_shipped_model_keeps_its_identity(shipped):
    assert shipped_checkpoint().provenance[IDENTITY] == open_link(shipped, "onnx-fp32").identity == SHIPPED_IDENTITY


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["float", "integer", "air.npy", "air.npz", "air.mat"])
def test_a_recording_gives_the_texts_that_it_gave(shipped, name):
    link = open_link(shipped, "onnx-fp32")
    received = link.receive(runtime.read_recording(RELEASED / "recordings" / name, link))
    assert received == (RELEASED / "recordings/received.txt").read_text().splitlines()


def test_a_training_resumes_from_its_checkpoint(copied):
    sizes = dict(vocabulary=260, encoder_layers=1, decoder_layers=1, width=4, heads=2, feed_forward=4)
    sizes |= dict(channel_encoder_width=4, channel_decoder_width=4, symbols_per_token=2)
    settings = dict(data="corpus.txt", steps=12, batch=8, validations=3, **sizes)
    with pytest.raises(runtime.InputError, match=r"unfinished run\. Add --resume"):
        reference.train("deepsc", "unfinished", quiet=True, **settings)
    reference.train("deepsc", "unfinished", resume=True, quiet=True, **settings)
    losses = [float(row["loss"]) for row in table(copied / "unfinished.training/losses.csv")]
    assert losses == pytest.approx([6.619148, 6.566848, 6.548516], abs=1e-4)  # as 0.3.0 went on


@pytest.mark.filterwarnings("ignore::runtime.LossyTextWarning")
def test_a_sweep_resumes_from_its_journal_and_measures_the_rest_as_before(copied, capsys):
    journal = copied / "sweep/journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:2]))
    grid = dict(channels=["awgn", "rayleigh"], snr_db=[0, 12])
    settings = Settings(bundles=["deepsc"], data="corpus.txt", engine="onnx", **grid)
    run_sweep(settings, "sweep", plots=False, progress=True)
    assert "Resuming: 2 of 4 tasks are done" in capsys.readouterr().err
    assert table(copied / "sweep/results.csv") == table(RELEASED / "sweep/results.csv")
    assert not list(copied.glob("sweep/*.old-*"))


@pytest.mark.filterwarnings("ignore::runtime.LossyTextWarning")
def test_a_journal_with_a_users_callable_is_refused_with_that_reason(copied):
    def gain(frames, g=0.01):
        return frames.with_symbols(g * frames.symbols)

    settings = Settings(bundles=["deepsc"], data="corpus.txt", engine="onnx", channels=[gain], snr_db=[12])
    with pytest.raises(runtime.InputError, match=r"0\.3\.0 with a callable of your own, 'gain'"):
        run_sweep(settings, "sweep-own-channel")
    for file in (RELEASED / "sweep-own-channel").iterdir():
        assert (copied / "sweep-own-channel" / file.name).read_bytes() == file.read_bytes()
