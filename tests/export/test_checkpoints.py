"""A checkpoint is read as the model that it is, and every option of export has its effect."""

import argparse
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from torch.nn import functional
from torch.nn.utils import prune

from export.__main__ import app
from export.models.deepsc.importer import import_deepsc, public_names
from export.models.deepsc.sources import imported_checkpoint
from export.models.deepsc.statedict import find_checkpoint
from reference import DeepSC
from reference.bundle.checkpoint import read_checkpoint, save_bundle
from reference.nn.network import seeded
from reference.nn.synthetic import through_noise
from runtime import InputError
from runtime.bundle import Bundle
from runtime.bundle.config import LayerConfig, Shortcuts
from runtime.bundle.manifest import IDENTITY
from runtime.models.deepsc.config import Config
from runtime.text.tokens import BOS, EOS
from tests.conftest import ROOT
from tests.public_format import plain_link, position_table, random_checkpoint, write_vocabulary
from tests.runtime.text.test_text import MakesFolder

TENSORS = random_checkpoint(words=20, width=8, hidden=4, layers=(1, 1))
ENCODER_TABLE, DECODER_TABLE = "encoder.pos_encoding.pe", "decoder.pos_encoding.pe"


@pytest.fixture
def source(tmp_path):
    def read(content, heads=2, **options):
        torch.save(content, tmp_path / "a.pth")
        return imported_checkpoint(tmp_path / "a.pth", write_vocabulary(tmp_path / "vocab.json", 20), heads, **options)

    return read


def export(*arguments):
    typer.main.get_command(app).main(list(map(str, arguments)), standalone_mode=False)


@pytest.fixture(scope="module")
def trained():
    """The public tensors of a link with 4 heads that has learned to carry frames of 8 tokens."""
    layer = LayerConfig(width=32, heads=4, feed_forward=8)
    sizes = dict(encoder_layers=1, decoder_layers=1, channel_encoder_width=32, channel_decoder_width=8)
    with seeded(0), torch.enable_grad():
        model = DeepSC(Config(vocabulary=20, layer=layer, max_tokens=8, **sizes))
        optimizer = torch.optim.Adam(model.parameters(), 1e-2, fused=True)
        for step in range(300):
            tokens = torch.randint(EOS + 1, 20, (32, 3 + step % 6))
            tokens[:, 0], tokens[:, -1] = BOS, EOS
            logits = model(through_noise(model, tokens, (3, 9)), torch.full((32,), tokens.shape[1]), tokens[:, :-1])
            optimizer.zero_grad()
            functional.cross_entropy(logits.transpose(1, 2), tokens[:, 1:]).backward()
            optimizer.step()
    tensors = {}
    for name, tensor in model.state_dict().items():
        module, kind = name.rsplit(".", 1)
        theirs = public_names(model.config)[module]
        tensors |= {f"{part}.{kind}": rows for part, rows in zip(theirs, tensor.chunk(len(theirs)), strict=True)}
    return tensors


def test_the_heads_are_found_and_others_are_refused(source, trained):
    notes = []
    assert source(trained, None, max_tokens=8, report=notes.append).model.config.layer.heads == 4
    assert notes[0].startswith("Found 4 heads")
    for wrong in (2, 8):
        with pytest.raises(InputError, match=f"contradict --heads {wrong}. They have 4 heads"):
            source(trained, wrong, max_tokens=8)


def test_the_heads_of_an_untrained_model_are_asked_for(source):
    with pytest.raises(InputError, match=r"do not tell.*Give --heads"):
        source(TENSORS, None)
    assert [source(TENSORS, heads).model.config.layer.heads for heads in (1, 8)] == [1, 8]


def test_an_imported_model_keeps_the_identity_that_0_3_0_gave_it(source):
    counted = {name: torch.arange(x.numel()).view_as(x) % 7 / 8 for name, x in TENSORS.items() if name[-3:] != ".pe"}
    tables = {name: position_table(8) for name in (ENCODER_TABLE, DECODER_TABLE)}
    identity = source(counted | tables).provenance[IDENTITY]
    assert identity == "b7483a07ae923dfa4e9959d284d42725138909eb3d5aefc8fba3c7c6f251a4d7"


@pytest.mark.parametrize(
    "table",
    [
        position_table(8, 6),
        position_table(8)[0],
        position_table(8).transpose(0, 1),
        position_table(8).half().float(),
        position_table(8).bfloat16(),
    ],
    ids=["short", "no batch", "batch second", "fp16", "bf16"],
)
def test_the_sinusoid_is_known_however_it_was_saved(source, table):
    assert source(TENSORS | {ENCODER_TABLE: table}).provenance == source(TENSORS).provenance


@pytest.mark.parametrize("table", [position_table(8, 12, base=100), position_table(8, 12) + 0.003])
@pytest.mark.parametrize("name", [ENCODER_TABLE, DECODER_TABLE])
def test_another_position_table_is_used(source, tmp_path, name, table):
    tensors, tokens = TENSORS | {name: table}, [1, 7, 4, 9, 2]
    save_bundle(source(tensors), tmp_path / "bundle")
    model = read_checkpoint(tmp_path / "bundle").model
    logits = model(model.transmit(torch.tensor([tokens])), torch.tensor([5]), torch.tensor([tokens]))[0]
    torch.testing.assert_close(logits, plain_link(tensors, 2, tokens, tokens)[1], atol=1e-4, rtol=0)
    assert model.config.max_tokens == 12
    with pytest.raises(InputError, match="has 12 rows"):
        source(tensors, max_tokens=13)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({ENCODER_TABLE: torch.zeros(1, 40, 6)}, r"pe has shape \[1, 40, 6\], not \[1, 40, 8\]"),
        ({ENCODER_TABLE: torch.full((1, 40, 8), torch.nan)}, "pe holds NaN"),
        ({"channel_decoder.pos_encoding.pe": position_table(8)}, "pe is no part of DeepSC"),
        ({"module.dense.bias": torch.zeros(20)}, "dense.bias twice"),
        ({"dense.bias_orig": torch.zeros(20), "dense.bias_mask": torch.ones(20)}, "bias_mask is no part"),
    ],
)
def test_no_tensor_is_dropped(source, extra, cause):
    with pytest.raises(InputError, match=cause):
        source(TENSORS | extra)


def test_pruned_weights_are_those_that_pytorch_computes_with(source):
    dense = torch.nn.Linear(8, 20)
    for name in ("weight", "bias"):
        prune.l1_unstructured(dense, name, 0.5)
    others = {name: tensor for name, tensor in TENSORS.items() if not name.startswith("dense.")}
    output = source(others | dense.state_dict(prefix="dense.")).model.output
    torch.testing.assert_close((output.weight, output.bias), (dense.weight, dense.bias), atol=0, rtol=0)


def test_bookkeeping_is_named_and_code_within_it_is_not_run(source, tmp_path):
    beside = {"snr": np.float64(7.5), "losses": np.ones(3), "args": argparse.Namespace(out=Path("a")), "ema": TENSORS}
    notes = []
    assert source({"model": TENSORS} | beside, report=notes.append).provenance == source(TENSORS).provenance
    assert notes[0].endswith("snr, losses, args, ema.")
    with pytest.raises(InputError, match="holds code"):
        source({"model": TENSORS, "losses": np.array([MakesFolder(tmp_path / "ran")])})
    assert not (tmp_path / "ran").exists()


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "a.pth").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(InputError, match="git lfs pull"):
        import_deepsc(tmp_path / "a.pth", 2)


def test_a_folder_gives_its_last_checkpoint(tmp_path):
    for name in ("checkpoint_9.pth", "checkpoint_80.pth", "._checkpoint_80.pth", "notes_99.txt"):
        (tmp_path / name).touch()
    assert find_checkpoint(tmp_path).name == "checkpoint_80.pth"


@pytest.mark.parametrize("stems", ["pass01 pass02 final", "best last", "snr5_epoch80 snr10_epoch20", "a1 a01"])
def test_a_folder_with_no_last_checkpoint_is_asked_about(tmp_path, stems):
    for stem in stems.split():
        (tmp_path / f"{stem}.pth").touch()
    with pytest.raises(InputError, match=f"Give --checkpoint one of: {min(stems.split())}.pth"):
        find_checkpoint(tmp_path)


@pytest.fixture
def exported(monkeypatch):
    """The checkpoint that the command exports, and the frames and the effort of each search for shortcuts."""
    calls = {"checkpoints": [], "searches": []}
    monkeypatch.setattr("export.build.export_bundle", lambda checkpoint, *_: calls["checkpoints"].append(checkpoint))

    def add_shortcuts(model, frames, effort):
        calls["searches"].append((frames, effort))
        return Shortcuts()

    monkeypatch.setattr("export.models.deepsc.shortcuts.add_shortcuts", add_shortcuts)
    return calls


@pytest.mark.filterwarnings("error::UserWarning")
def test_long_sentences_are_cut_with_a_note_unless_max_tokens_holds_them(source, exported, tmp_path):
    source(TENSORS)
    (data := tmp_path / "a.pkl").write_bytes(pickle.dumps([[1, 5, 2], [1, *[6] * 38, 2]]))
    arguments = "deepsc", "--checkpoint", tmp_path, "--vocab", tmp_path / "vocab.json", "--heads", 2, "--data", data
    with pytest.warns(UserWarning, match=r"1 of 2 sentences are cut.*has 40\. --max-tokens"):
        export(*arguments)
    export(*arguments, "--max-tokens", 40)
    assert [x.model.config.max_tokens for x in exported["checkpoints"]] == [31, 40]
    assert [len(frames) for frames, _ in exported["searches"]] == [3, 2]


def test_no_guess_removes_a_bundles_draft_head(odd, exported, tmp_path):
    for options in ([], ["--guess"], ["--no-guess"]):
        export("deepsc", "--bundle", odd, "--out", tmp_path, *options)
    kept = Bundle(odd).manifest.shortcuts
    assert [x.shortcuts for x in exported["checkpoints"]] == [kept, kept, Shortcuts()]
    assert exported["searches"] == [(None, 0)]


def test_every_precision_asked_for_is_described(odd, capsys):
    export("deepsc", "--bundle", odd, "--describe", "--precision", "fp16", "--precision", "int8")
    page = capsys.readouterr().out
    assert [f"onnx/{name}/" in page for name in ("fp32", "fp16", "int8")] == [False, True, True]


@pytest.mark.parametrize(
    "line",
    [
        "deepsc --heads 4",
        "deepsc --max-tokens 40 --bundle a",
        "deepsc --vocab a",
        "deepsc --out a --describe",
        "deepsc --checkpoint a --describe",
        "deepsc --data a --describe",
        "deepsc --trt --describe",
        "sorter --out a --describe",
    ],
)
def test_an_option_with_no_effect_is_refused(line):
    with pytest.raises(InputError, match=f"{line.split()[1]} has no effect"):
        export(*line.split())


def test_plans_for_a_bundle_with_only_int8_graphs_are_refused(tmp_path):
    out = shutil.copytree(ROOT / "tests/released/deepsc", tmp_path / "bundle")
    save_bundle(read_checkpoint(out), out, {"int8": {"transmit": b""}})
    with pytest.raises(InputError, match="int8 is for the CPU"):
        export("deepsc", "--bundle", out, "--trt")
