"""DeepSC's corpus, channels, critic and fine-tuning."""

import gzip
import json
import math
import pickle
import shutil
import tarfile

import nltk
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import reference
from bench.models.deepsc.plain_training import our_steps, plain_steps
from reference.models.deepsc.corpus import read_corpus
from reference.models.deepsc.information import Critic
from reference.models.deepsc.task import carried, gains
from reference.training import Run
from reference.training.settings import choose_settings
from runtime import AWGN, Frames, InputError, Link
from runtime.bundle import Bundle
from runtime.channels import Channel
from runtime.channels.noise import complex_normal
from runtime.channels.table import channels_of
from tests.reference.training.test_trainer import TINY

LINES = [f"The {noun} of Zoë is number {i}, we hear!" for i, noun in enumerate(["vote", "report", "debate"] * 4)]


def read(path, kind="bpe", notes=None):
    return read_corpus(path, kind, 300, 31, 0, note=([] if notes is None else notes).append)


def test_every_form_of_a_corpus_gives_the_same_frames(tmp_path):
    (tmp_path / "clean.txt").write_text("\n".join(LINES), "utf-8")
    (tmp_path / "saved é.GZ").write_bytes(gzip.compress(("\ufeff" + "\r\n\r\n".join(LINES)).encode()))
    for name, lines in {"en/ep-1.txt": LINES[:5], "en/ep-2.txt": LINES[5:], "de/ep-1.txt": ["Nein."]}.items():
        (file := tmp_path / "txt" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(["<CHAPTER ID=1>", '<SPEAKER ID=2 NAME="A">', *lines, "<P>"]), "utf-8")
    with tarfile.open(tmp_path / "europarl.tgz", "w:gz") as archive:
        archive.add(tmp_path / "txt", "txt")
    clean, notes = read(tmp_path / "clean.txt"), []
    for name in ("saved é.GZ", "txt", "txt/en", "europarl.tgz"):
        np.testing.assert_equal(tuple(read(tmp_path / name, notes=notes)), tuple(clean))
    assert notes[1::2] == ["Left out 11 lines: 11 blank.", *["Left out 6 lines: 6 only a tag."] * 3]


def test_the_public_rules_and_files(tmp_path):
    lines = [*LINES, "Too short.", "word " * 30, "Is it so, or not?"]
    (tmp_path / "a.txt").write_text("\n".join(lines), "utf-8")
    corpus = read(tmp_path / "a.txt", "words", notes := [])
    assert notes[1] == "Left out 11 lines: 2 not 5 to 29 words long, 9 repeated."
    words = list(json.loads(corpus.vocabulary.definition)["token_to_idx"])
    assert (words[:7], words[-1]) == (["<PAD>", "<START>", "<END>", "<UNK>", "", "!", "debate"], "zoe")
    frames = [row[row > 0].tolist() for row in (*corpus.training, *corpus.validation)]
    (tmp_path / "train_data.pkl").write_bytes(pickle.dumps(frames))
    with pytest.raises(InputError, match=r"needs the vocab\.json"):
        read(tmp_path / "train_data.pkl")
    (tmp_path / "vocab.json").write_text(corpus.vocabulary.definition)
    again = read(tmp_path / "train_data.pkl")
    assert sorted(row[row > 0].tolist() for row in (*again.training, *again.validation)) == sorted(frames)


@given(st.lists(st.text("ab é\u0301e", max_size=4), max_size=40))
def test_no_sentence_is_on_both_sides(tmp_path_factory, lines):
    (file := tmp_path_factory.mktemp("split") / "a.txt").write_text("\n".join([*lines, "x", "y"]), "utf-8")
    corpus = read(file)
    frames = [tuple(row[row > 0]) for row in (*corpus.training, *corpus.validation)]
    assert len(set(frames)) == len(frames) > len(corpus.validation) > 0


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "holds no text"),
        ("a.txt", b"\n<P>\n", r"holds no usable line \(1 blank, 1 only a tag\)"),
        ("a.txt", b"same\nsame\n", r"holds only one usable line \(1 repeated\)"),
        ("a.txt", b"\x89PNG\r\n", "is not UTF-8 text"),
        ("a.tgz", b"text", "is truncated, damaged or not a tar archive"),
    ],
)
def test_a_bad_corpus_is_named_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.* {cause}"):
        read(tmp_path / name)


@pytest.mark.parametrize("unzipped", [True, False])
def test_with_no_data_nltks_sample_is_fetched(tmp_path, monkeypatch, unzipped):
    def download(name, **options):
        (folder := tmp_path / "corpora" / name / "english").mkdir(parents=True)
        (folder / "ep-00-01-17.en").write_text("\n".join(LINES), "utf-8")
        shutil.make_archive(folder.parent, "zip", tmp_path / "corpora", name)
        if not unzipped:
            shutil.rmtree(folder.parent)
        return True

    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    monkeypatch.setattr(nltk, "download", lambda name, **options: False)
    with pytest.raises(InputError, match=r"could not be downloaded.*--data"):
        reference.train("deepsc", tmp_path / "out", **TINY | {"data": None})
    monkeypatch.setattr(nltk, "download", download)
    reference.train("deepsc", tmp_path / "out", **TINY | {"data": None, "steps": 1})
    assert Bundle(tmp_path / "out").manifest.tokenizer == "bpe"


@given(st.sampled_from(list(channels_of(Channel))), st.floats(-10, 40), st.integers(0, 2**32))
def test_training_channels_equal_the_runtimes_on_the_same_draws(name, snr_db, seed):
    channel, frames, counters = channels_of(Channel)[name](snr_db, seed), torch.arange(3), 2 * torch.arange(5)
    sent = complex_normal(7, frames, counters).requires_grad_()
    gain = gains(channel, complex_normal(seed, frames, torch.tensor([1])))
    found = carried(channel, sent, gain, torch.full((3, 1), snr_db), complex_normal(seed, frames, counters))
    torch.testing.assert_close(found, channel(Frames(sent.detach(), [5] * 3)).symbols, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(torch.autograd.grad(found.real.sum(), sent)[0], torch.ones_like(sent))


@pytest.mark.parametrize("snr_db", [0, 10])
def test_the_critic_finds_a_gaussian_channels_capacity(snr_db):
    def draw(count):
        sent = torch.randn(count)
        return torch.stack([sent, sent + torch.randn(count) * 10 ** (-snr_db / 20)], 1)

    class Fresh(Critic):
        def forward(self, step):
            return -self.bound(draw(512))

    torch.manual_seed(0)
    Run().fit("critic", critic := Fresh(), critic.schedule(1200)._replace(learning_rate=1e-2, decay=0.5))
    bits_a_symbol = 2 * critic.bound(draw(200_000)).item() / math.log(2)
    assert bits_a_symbol == pytest.approx(math.log2(1 + 10 ** (snr_db / 10)), rel=0.05)


@pytest.mark.parametrize("output", [-1000.0, 1000.0])
def test_the_bound_stays_finite_and_leaves_a_frozen_critic_alone(output):
    critic, samples = Critic(), torch.randn(64, 2, requires_grad=True)
    critic.network[-1].bias.data.fill_(output)
    (bound := critic.bound(samples, frozen=True)).backward()
    assert bound.isfinite()
    assert samples.grad.isfinite().all()
    assert all(parameter.grad is None for parameter in critic.parameters())


def test_fine_tuning_starts_from_the_bundle(shipped, tmp_path):
    out, text = tmp_path / "tuned", "The vote will take place tomorrow."
    settings = dict(data=TINY["data"], channel="rician", steps=2, batch=4, validations=1)
    reference.train("deepsc", out, preset="fine-tune", start=shipped, **settings)
    link = Link.load(out, reference.TorchEngine.load(out))
    assert link.send([text], AWGN(12, seed=0)) == [text]
    assert link.identity != Link.load(shipped, "onnx").identity


def test_the_plain_loop_learns_as_the_trainer_does():
    settings = choose_settings("deepsc", None, None, TINY | {"information": 0, "steps": 60, "learning_rate": 1e-2})
    ours, plain = ([step() for _ in range(60)] for step in (our_steps(settings, "cpu"), plain_steps(settings, "cpu")))
    assert np.mean(ours[-20:]) == pytest.approx(np.mean(plain[-20:]), rel=0.05)
    assert np.mean(ours[-20:]) < ours[0] - 0.5
