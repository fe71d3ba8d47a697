import json
import shutil

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import export.build
from export.models.deepsc.importer import import_deepsc
from export.models.deepsc.sources import imported_checkpoint, read_vocabulary
from reference.bundle.checkpoint import read_checkpoint, save_bundle
from runtime import BundleError, InputError, ParityError
from runtime.bundle import Bundle
from tests.conftest import ROOT
from tests.public_format import random_checkpoint, write_vocabulary
from tests.runtime.text.test_text import MakesFolder

TENSORS = random_checkpoint()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.pth", lambda path: torch.save({"state_dict": TENSORS, "epoch": 80}, path)),
        ("a.pth", lambda path: torch.save({"model": {f"module.{k}": v for k, v in TENSORS.items()}}, path)),
        ("a.SAFETENSORS", lambda path: safetensors.torch.save_file({k: v.half() for k, v in TENSORS.items()}, path)),
    ],
)
def test_every_form_of_checkpoint_is_read(tmp_path, name, save):
    save(tmp_path / name)
    assert torch.equal(import_deepsc(tmp_path / name, 4).output.weight, TENSORS["dense.weight"])


@given(
    st.integers(4, 40), st.integers(1, 5), st.integers(1, 9), st.integers(1, 3), st.integers(1, 3), st.integers(1, 4)
)
def test_sizes_are_read_from_the_shapes(tmp_path_factory, words, head, hidden, encoder, decoder, symbols):
    path = tmp_path_factory.getbasetemp() / "sized.pth"
    torch.save(random_checkpoint(words, 2 * head, hidden, (encoder, decoder), 2 * symbols, (3, 5)), path)
    config = import_deepsc(path, 2).config
    assert (config.vocabulary, config.layer.head_width, config.layer.feed_forward) == (words, head, hidden)
    assert (config.encoder_layers, config.decoder_layers, config.symbols_per_token) == (encoder, decoder, symbols)
    assert (config.channel_encoder_width, config.channel_decoder_width) == (3, 5)


def test_a_checkpoint_from_before_zip_files_is_named_and_its_conversion_works(tmp_path):
    old, new = tmp_path / "old.pth", tmp_path / "new.pth"
    torch.save(TENSORS, old, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"before 1\.6.*If you trust the file") as error:
        import_deepsc(old, 4)
    exec(str(error.value).partition("convert it: ")[2], {"torch": torch, "OLD": old, "NEW": new})
    assert torch.equal(import_deepsc(new, 4).output.weight, TENSORS["dense.weight"])


@given(st.floats(0, 0.999), st.sampled_from(["zip", "safetensors"]))
def test_a_truncated_checkpoint_is_named(tmp_path_factory, share, form):
    path = tmp_path_factory.getbasetemp() / ("cut.safetensors" if form == "safetensors" else "cut.pth")
    if form == "safetensors":
        safetensors.torch.save_file(TENSORS, path)
    else:
        torch.save(TENSORS, path)
    path.write_bytes(path.read_bytes()[: int(share**6 * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        import_deepsc(path, 4)


def test_all_faulty_tensors_are_listed_at_once(tmp_path):
    faulty = TENSORS | {
        "dense.weight": torch.zeros(299, 48),
        "channel_encoder.0.bias": torch.full((40,), torch.nan),
        "extra.weight": torch.zeros(1),
    }
    del faulty["decoder.dec_layers.1.src_mha.wk.bias"]
    torch.save(faulty, tmp_path / "a.pth")
    with pytest.raises(InputError) as error:
        import_deepsc(tmp_path / "a.pth", 4)
    assert sorted(str(error.value).split("\n  ")[1:]) == [
        "channel_encoder.0.bias holds NaN, infinity or integers",
        "decoder.dec_layers.1.src_mha.wk.bias is missing",
        "dense.weight has shape [299, 48], not [300, 48]",
        "extra.weight is no part of DeepSC",
    ]


def test_a_checkpoint_runs_no_code(tmp_path):
    torch.save(TENSORS | {"hook": MakesFolder(tmp_path / "ran")}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="holds code"):
        import_deepsc(tmp_path / "a.pth", 4)
    assert not (tmp_path / "ran").exists()


def test_wrong_heads_and_a_wrong_vocabulary_are_named(odd_files, tmp_path):
    with pytest.raises(InputError, match="5 heads do not divide the width of 48"):
        imported_checkpoint(*odd_files, heads=5)
    with pytest.raises(InputError, match=r"has 30 words.*trained with 2000"):
        imported_checkpoint(odd_files[0], write_vocabulary(tmp_path / "vocab.json", 30), heads=4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_vocabulary_is_read_however_it_was_saved(odd_files, tmp_path, encoding):
    text = json.dumps(json.loads(odd_files[1].read_text()), indent=2, sort_keys=True)
    (tmp_path / "vocab.json").write_text(text, encoding, newline="\r\n")
    assert read_vocabulary(tmp_path / "vocab.json") == read_vocabulary(odd_files[1])


@given(
    st.recursive(
        st.integers(0, 4) | st.text(), lambda inner: st.dictionaries(st.just("token_to_idx") | st.text(), inner)
    )
)
def test_other_json_is_no_vocabulary(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "other.json"
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"other\.json"):
        read_vocabulary(path)


@pytest.mark.parametrize(("precision", "kind"), [("fp32", "float32"), ("fp16", "float16"), ("int8", "int8")])
def test_graphs_hold_the_precision_asked_for(odd, precision, kind):
    for stage in (name for name in Bundle(odd).manifest.graphs[precision] if not name.endswith("_cpu")):
        model = onnx.load(odd / "onnx" / precision / f"{stage}.onnx")
        onnx.checker.check_model(model)
        constants = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer]
        assert all(np.isfinite(constant).all() for constant in constants)
        matrices = [c for c in constants if c.ndim == 2 and min(c.shape) >= 32 and c.shape != (2000, 48)]
        assert {str(matrix.dtype) for matrix in matrices} == {kind}
        assert b"site-packages" not in model.SerializeToString()


def test_a_graph_that_fails_its_check_leaves_the_old_bundle(odd, tmp_path, monkeypatch):
    def damaged(model, stage, example):
        graph = next(graphs)
        for tensor in graph.graph.initializer:
            if tensor.name.endswith("channel_encoder.down.bias"):
                tensor.raw_data = bytes(len(tensor.raw_data))
        return graph

    graphs = (onnx.load(odd / "onnx/fp32" / f"{name}.onnx") for name in Bundle(odd).manifest.graphs["fp32"])
    monkeypatch.setattr(export.build, "to_onnx", damaged)
    shutil.copytree(odd, tmp_path / "bundle")
    before = contents(tmp_path)
    with pytest.raises(ParityError, match="stage transmit"):
        export.build.export_bundle(read_checkpoint(odd), tmp_path / "bundle")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_old_bundle(odd, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    save_bundle(read_checkpoint(odd), tmp_path / "bundle")
    before = contents(tmp_path)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        save_bundle(read_checkpoint(odd), tmp_path / "bundle")
    assert contents(tmp_path) == before


def test_nothing_that_cannot_be_made_again_is_overwritten(odd, shipped, tmp_path):
    out, mine = shutil.copytree(shipped, tmp_path / "bundle"), read_checkpoint(odd)
    assert save_bundle(mine, out) is None  # replaces the shipped model
    assert save_bundle(mine, out) is None  # and itself
    (out / "notes.txt").write_text("mine")
    assert (save_bundle(mine, out) / "notes.txt").read_text() == "mine"
    before = contents(out)
    assert contents(save_bundle(read_checkpoint(shipped), out)) == before


@pytest.mark.parametrize("name", ["tokenizer.json", "onnx/fp32/decode.onnx", "manifest.json"])
def test_a_bundle_with_an_edited_file_is_kept(tmp_path, name):
    out = shutil.copytree(ROOT / "tests/released/deepsc", tmp_path / "bundle")
    source = read_checkpoint(out)
    (out / name).write_text("mine")
    before = contents(out)
    assert contents(save_bundle(source, out)) == before


def test_a_folder_that_is_no_bundle_is_refused(odd, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for out in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(BundleError, match="not a bundle"):
            save_bundle(read_checkpoint(odd), out)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
