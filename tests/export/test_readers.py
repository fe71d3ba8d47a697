"""Checkpoints, corpora and settings as people save them, and text through the commands."""

import gzip
import tarfile
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from export.models.deepsc.statedict import read_tensors
from reference.models.deepsc.corpus import read_corpus
from reference.models.translator.corpus import read_pairs
from reference.training.settings import choose_settings
from runtime import InputError
from runtime.cli import program
from runtime.text.corpus import read_vocabulary
from tests.conftest import command

WEIGHTS = {"encoder.enc_layers.0.mha.wq.bias": torch.ones(2)}
SENTENCES = "".join(f"This is sentence {'x' * i} of the café's corpus.\n" for i in range(1, 20))


@pytest.mark.parametrize(
    "content",
    [{"net": WEIGHTS, "epoch": 80}, {"state_dict": {f"model.{name}": tensor for name, tensor in WEIGHTS.items()}}],
)
def test_weights_are_found_under_any_key(tmp_path, content):
    torch.save(content, tmp_path / "modèle 1.PTH")
    assert read_tensors(tmp_path / "modèle 1.PTH").keys() == WEIGHTS.keys()


def test_one_of_two_models_is_not_guessed(tmp_path):
    torch.save({"best": WEIGHTS, "last": WEIGHTS}, tmp_path / "a.pth")
    with pytest.raises(InputError, match=r"several models \(best, last\)"):
        read_tensors(tmp_path / "a.pth")


@pytest.mark.parametrize("zipped", [True, False])
@given(st.floats(0, 0.99))
def test_a_checkpoint_cut_anywhere_is_refused(tmp_path_factory, zipped, share):
    torch.save(WEIGHTS, path := tmp_path_factory.getbasetemp() / "cut.pth", _use_new_zipfile_serialization=zipped)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.pth"):
        read_tensors(path)


def test_a_page_saved_in_place_of_a_checkpoint_is_refused(tmp_path):
    (tmp_path / "a.pth").write_text("Gone")
    with pytest.raises(InputError, match="not a checkpoint"):
        read_tensors(tmp_path / "a.pth")


@pytest.mark.parametrize("kind", ["gz", "bz2", "xz"])
def test_an_archive_gives_the_corpus_of_its_text(tmp_path, kind):
    def frames(name):
        return read_corpus(tmp_path / name, "words", 100, 31, 0).training.tolist()

    (tmp_path / "a.txt").write_text(SENTENCES, "utf-8")
    (tmp_path / "A.TXT.GZ").write_bytes(gzip.compress(SENTENCES.replace("\n", "\r\n").encode("utf-8-sig")))
    with tarfile.open(path := tmp_path / f"a.tar.{kind}", f"w:{kind}") as archive:
        archive.add(tmp_path / "A.TXT.GZ", "en/A.TXT.GZ")
    assert frames(path.name) == frames("a.txt")
    path.write_bytes(path.read_bytes()[:99] + bytes(99))
    with pytest.raises(InputError, match="damaged"):
        frames(path.name)


def test_a_blank_last_line_does_not_hide_a_title_in_the_other_file(tmp_path):
    files = [(tmp_path / "train.de", tmp_path / "train.en")]
    files[0][0].write_text("ja\nnein\n"), files[0][1].write_text("yes\nno\n\n")
    assert read_pairs(files) == [("ja", "yes"), ("nein", "no")]
    files[0][0].write_text("Deutsch\nja\nnein\n")
    with pytest.raises(InputError, match=r"has 3 lines and .* has 2"):
        read_pairs(files)


def test_an_id_in_quotes_is_named(tmp_path):
    (tmp_path / "vocab.json").write_text('{"token_to_idx": {"<PAD>": 0, "vote": "5"}}')
    with pytest.raises(InputError, match="the id of 'vote' is '5', not an integer"):
        read_vocabulary(tmp_path / "vocab.json")


def test_paths_in_settings_as_people_type_them(tmp_path):
    (path := tmp_path / "a.toml").write_text('data = "~/rays.npz"')
    assert choose_settings("pathloss", config=path).data == Path.home() / "rays.npz"
    path.write_text('data = ""')
    with pytest.raises(InputError, match="empty path as data"):
        choose_settings("pathloss", config=path)
    path.write_text(r'data = "C:\Users\rays.npz"')
    with pytest.raises(InputError, match="backslashes in single quotes"):
        choose_settings("pathloss", config=path)


def test_noise_does_not_fill_a_line_of_spaces(shipped):
    result = command("-m", "runtime", "send", "--bundle", shipped, "--snr", "-20", "--seed", "0", stdin=" \r\n\t\n\n")
    assert result.stdout == "\n\n\n"


def test_recorded_text_stays_text(shipped, tmp_path):
    text = "<END> <PAD>\n\n\x1b[2J\x0b\u2028\n"
    command("-m", "runtime", "transmit", "--bundle", shipped, "--out", tmp_path / "air", stdin=text)
    result = command("-m", "runtime", "receive", "--bundle", shipped, tmp_path / "air")
    assert result.stdout == "<END> <PAD>\n\n\\x1b[2J\\x0b\\u2028\n"


def test_running_out_of_memory_gets_one_message(capsys):
    with pytest.raises(SystemExit, match="2"):
        program.run(Mock(side_effect=MemoryError))
    assert "out of memory" in capsys.readouterr().err
