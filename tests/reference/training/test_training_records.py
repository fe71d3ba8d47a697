"""Training loses no earlier result, fits to no test data, and ignores no setting."""

import json
import pickle
import shutil
import tarfile
from pathlib import PurePath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
from reference.bundle.checkpoint import read_checkpoint, save_bundle
from reference.models.deepsc.corpus import read_corpus
from reference.models.translator.corpus import TEST, TRAINING, VALIDATION, find_pairs
from reference.training.settings import choose_settings, content_hash
from reference.training.splits import is_held_out
from runtime import InputError
from tests.conftest import RELEASED
from tests.export.test_export import contents
from tests.public_format import write_vocabulary
from tests.reference.training.test_trainer import stop_at_checkpoint

LINES = "".join(f"This is sentence number {i}.\n" for i in range(20))


@pytest.fixture(autouse=True)
def quick_plots(monkeypatch):
    monkeypatch.setattr("reference.training.folder.as_plot", lambda rows: repr(rows).encode())


def train(out, **changes):
    reference.train("sorter", out, quiet=True, steps=3, layers=1, width=6, length=2, **changes)


def stop(monkeypatch, out, **changes):
    with monkeypatch.context() as patch:
        stop_at_checkpoint(patch, 2)
        with pytest.raises(OSError, match="No space"):
            train(out, **changes)


def stored(bundle):
    record = contents(bundle.with_name(f"{bundle.name}.training"))
    return contents(bundle), {name: content for name, content in record.items() if name.name != ".lock"}


def test_settings_and_losses_stay_with_each_kept_bundle(tmp_path, monkeypatch):
    train(out := tmp_path / "out")
    first = stored(out)
    stop(monkeypatch, out, seed=1)
    train(out, seed=1, resume=True)
    second = stored(out)
    save_bundle(read_checkpoint(RELEASED / "sorter"), out)
    assert [stored(tmp_path / f"out.old-{n}") for n in (1, 2)] == [first, second]
    assert sorted(map(str, second[1])) == ["losses.csv", "losses.png", "settings.json"]
    assert not stored(out)[1]


def test_a_record_that_names_no_identity_stays_with_its_bundle(tmp_path):
    train(out := tmp_path / "out")
    settings = json.loads((file := tmp_path / "out.training/settings.json").read_text())
    del settings["identity"], settings["checkpoints"]  # as version 0.3.0 wrote it
    file.write_text(json.dumps(settings))
    first = stored(out)
    train(out, seed=1)
    assert stored(tmp_path / "out.old-1") == first


def test_a_record_is_not_put_beside_another_model(tmp_path):
    train(out := tmp_path / "out")
    first = stored(out)
    shutil.rmtree(out)
    other = contents(shutil.copytree(RELEASED / "sorter", out))
    train(out, resume=True, seed=1)
    assert [stored(tmp_path / f"out.old-{n}") for n in (1, 2)] == [(other, {}), ({}, first[1])]


def test_repeating_a_run_keeps_only_what_was_changed(tmp_path):
    train(out := tmp_path / "out")
    first = contents(tmp_path)
    train(out)
    assert contents(tmp_path) == first
    (tmp_path / "out.training/losses.csv").write_text("mine")
    train(out)
    assert (tmp_path / "out.old-1.training/losses.csv").read_text() == "mine"


@pytest.mark.parametrize("unfinished", [False, True])
def test_a_users_files_in_the_training_folder_survive(tmp_path, monkeypatch, unfinished):
    names = ["losses.csv", "losses.png", "notes.txt", ".notes.part"]
    if unfinished:
        stop(monkeypatch, tmp_path / "out")
    names.append("checkpoints/copy.safetensors" if unfinished else "settings.json")
    (tmp_path / "out.training").mkdir(exist_ok=True)
    for name in names:
        (tmp_path / "out.training" / name).write_text(f"my {name}")
    for seed in (0, 1):
        train(tmp_path / "out", resume=True, seed=seed)
        assert set(contents(tmp_path).values()) >= {f"my {name}".encode() for name in names}


HELD_OUT = "test.txt TEST.TXT europarl_test.en test2016.txt.gz myTestSet.txt valid.txt val.en dev-1.txt newstest2014.en"
HELD_OUT += " testdata.txt held_out.txt train_val.txt tst2013.en test/a.txt Validation/en/train.txt"
ORDINARY = "train.txt latest.txt contest.txt Testimony.txt values.txt devices.txt LATEST/a.txt protests/interval.txt"
ORDINARY += " train_test_split/train.txt détest.txt"


def test_names_of_test_and_validation_data_are_told_from_others():
    assert [name for name in (HELD_OUT + " " + ORDINARY).split() if is_held_out(PurePath(name))] == HELD_OUT.split()


@given(st.text("aZé_ -.1"), st.sampled_from(["test", "Valid", "DEV"]), st.text("aZé_ -.1"))
def test_such_a_word_is_found_among_any_others(before, word, after):
    assert is_held_out(PurePath(f"{before}_{word}.{after}.txt"))


@pytest.mark.parametrize("name", ["corpus", "corpus.tgz"])
def test_test_files_reach_neither_the_frames_nor_the_tokenizer(tmp_path, name):
    (folder := tmp_path / "corpus" / "dev").mkdir(parents=True)
    (tmp_path / "corpus/latest.txt").write_text(LINES)
    for file in (folder / "a.txt", tmp_path / "corpus/test.txt"):
        file.write_text(LINES.replace("sentence", "secret"))
    with tarfile.open(tmp_path / "corpus.tgz", "w:gz") as archive:
        archive.add(tmp_path / "corpus", ".")
    notes = []
    found = read_corpus(tmp_path / name, "bpe", 300, 31, 0, note=notes.append)
    np.testing.assert_equal(tuple(found), tuple(read_corpus(tmp_path / "corpus/latest.txt", "bpe", 300, 31, 0)))
    assert notes[0].startswith(f"Read latest.txt in {tmp_path / name}:")
    assert notes[2].endswith("dev/a.txt, test.txt.")


def test_a_folder_of_test_files_is_refused(tmp_path):
    for name in ("test.txt", "test.de", "test.en"):
        (tmp_path / name).write_text(LINES)
    for model in ("deepsc", "translator"):
        with pytest.raises(InputError, match="named as test or validation data"):
            reference.train(model, tmp_path / "out", data=tmp_path)


def test_only_a_run_that_0_3_0_fitted_to_test_files_is_another_run(tmp_path):
    for name, same in {"train.txt": True, "test.txt": False}.items():
        (tmp_path / name).write_text(LINES)
        settings = choose_settings("deepsc", flags={"data": tmp_path})
        assert (settings.fingerprint()["data"] == content_hash(tmp_path)) == same


def test_each_pair_of_parallel_files_serves_one_purpose(tmp_path):
    for stem in ("train", "train_test", "val", "values", "devtest", "testimony"):
        (tmp_path / f"{stem}.de").touch(), (tmp_path / f"{stem}.en").touch()
    found = [[de.stem for de, _ in find_pairs(tmp_path, "de", "en", split)] for split in (TRAINING, VALIDATION, TEST)]
    assert found == [["train"], ["val"], ["devtest"]]


def test_git_lfs_pointers_are_not_trained_on(tmp_path):
    for name in ("train.de", "train.en"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    for model in ("deepsc", "translator"):
        with pytest.raises(InputError, match="git lfs pull"):
            reference.train(model, tmp_path / "out", data=tmp_path)


def test_a_vocabulary_in_another_order_is_the_same(tmp_path):
    (data := tmp_path / "a.pkl").write_bytes(pickle.dumps([[1, 5, 2], [1, 6, 2]]))
    file = write_vocabulary(tmp_path / "vocab.json", 20)
    known = read_corpus(data, "words", 300, 31, 0).vocabulary
    file.write_text(json.dumps(json.loads(file.read_text()), sort_keys=True))
    assert read_corpus(data, "words", 300, 31, 0, known).vocabulary == known


BOS = {"start": str(RELEASED / "deepsc")}


@pytest.mark.parametrize(
    ("others", "name", "value"),
    [
        (BOS, "symbols_per_token", 4),
        (BOS, "heads", 1),
        (BOS, "max_tokens", 64),
        (BOS, "vocabulary", 5000),
        (BOS, "learned_positions", True),
        ({"channel": "awgn"}, "faded", 0.5),
        ({"faded": 0}, "channel", "rician"),
        ({"faded": 0}, "least_gain", 0.1),
        ({"scrambled": 1}, "replaced", 0.1),
        ({"data": "a.pkl"}, "tokenizer", "bpe"),
        ({"data": "a.pkl"}, "vocabulary", 300),
    ],
)
def test_a_setting_with_no_effect_is_refused(tmp_path, others, name, value):
    (file := tmp_path / "a.toml").write_text(f"{name} = {json.dumps(value)}")
    for given_as in ({"config": file}, {name: value}):
        with pytest.raises(InputError, match=f"--{name.replace('_', '-')} {value} would have no effect"):
            reference.train("deepsc", tmp_path / "out", **others, **given_as)


def test_sizes_that_a_start_bundle_has_are_accepted_and_a_presets_are_not_recorded():
    width = read_checkpoint(RELEASED / "deepsc").model.config.layer.width
    recorded = choose_settings("deepsc", "small", flags=BOS | {"width": width}).fingerprint()
    assert not recorded.keys() & {"width", "heads", "symbols_per_token", "tokenizer"}
