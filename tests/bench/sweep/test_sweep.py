"""DeepSC's sweep."""

import csv
import gzip
import math
import pickle
import re
import warnings

import numpy as np
import pytest
import torch
from nltk.translate.bleu_score import sentence_bleu

from bench.metrics.text import corpus_bleu, score_texts
from bench.models.deepsc import protocol
from bench.models.deepsc import sweep as deepsc
from bench.sweep import Settings, run_sweep, study
from bench.sweep.command import sweep as sweep_command
from bench.workload import SAMPLES
from runtime import Frames, InputError, Rayleigh
from runtime.channels.quantizer import Quantizer
from runtime.cli import program
from tests.conftest import ROOT, SHARED, command, made_once, open_link, random_frames
from tests.public_format import plain_link

pytestmark = pytest.mark.filterwarnings("ignore::runtime.LossyTextWarning")
LINES = SAMPLES.read_text("utf-8").splitlines()


def rows(bundle, **fields):
    return run_sweep(Settings(bundles=[bundle], **{"engine": "onnx"} | fields)).rows


@pytest.fixture
def pickled(tmp_path):
    tokens = random_frames(np.random.default_rng(0).integers(4, 12, 70))
    (path := tmp_path / "test_data.pkl").write_bytes(pickle.dumps([row[row > 0].tolist() for row in tokens]))
    return path, tokens


def test_a_cell_scores_what_the_link_delivers(shipped, tmp_path, monkeypatch):
    texts = [*LINES[:11], " ".join(LINES[11:15])]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    monkeypatch.setattr(deepsc, "PART_FRAMES", 6)
    link = open_link(shipped, "onnx-fp32")
    frames = link.transmit(texts)
    energies = abs(frames.symbols) ** 2
    for row in rows(shipped, data=tmp_path / "in.txt", channels=["rayleigh"], snr_db=[3], beams=[1, 2], seed=5):
        scores = score_texts(texts, link.send(texts, Rayleigh(3, 5), row["beam"]))
        expected = {name: scores[name].mean() for name in ("bleu1", "bleu4", "bleu2_only", "exact")} | {
            "corpus_bleu": corpus_bleu(scores),
            "wer": scores["errors"].sum() / scores["words"].sum(),
            "symbols_per_word": frames.lengths.sum() / scores["words"].sum(),
            "papr_db": 10 * np.log10(energies.max()),
            "frame_papr_db": np.mean(10 * np.log10(energies.max(1))),
            "sentences": 12,
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-4)
        assert 0 < row["corpus_bleu_low"] < row["corpus_bleu"] < row["corpus_bleu_high"] < 1


def test_repeats_draw_fresh_noise_and_do_not_count_as_sentences(shipped):
    once, often = (rows(shipped, samples=8, snr_db=[2, math.inf], repeats=count) for count in (1, 3))
    assert once[0]["bleu1"] != often[0]["bleu1"]
    assert once[1] | {"repeats": 3} == pytest.approx(often[1])


def test_the_route_for_a_gpu_meets_the_same_noise(odd, pickled, monkeypatch):
    fields = {"data": pickled[0], "channels": ["rician"], "snr_db": [3], "bits": [None, 4], "repeats": 2}
    expected = rows(odd, **fields)
    monkeypatch.setattr("runtime.engines.onnx.engine.OnnxEngine.device", "cuda")
    assert rows(odd, **fields) == expected


def test_bits_and_callables(shipped):
    seen = []

    def probe(frames):
        seen.append(frames.symbols.copy())
        frames.symbols[:] = 0  # which must not reach another cell
        return frames

    found = rows(shipped, samples=8, snr_db=[5], bits=[2, 12, None], channels=[probe, "awgn", Quantizer(12)])
    silent, plain, staged = found[0::3], found[1::3], found[2::3]
    assert [len(set(symbols[0].real) - {0}) > 4 for symbols in seen] == [False, True, True]
    assert max(row["bleu1"] for row in silent) < 0.3
    assert plain[0]["bleu1"] < plain[1]["bleu1"] == plain[2]["bleu1"] == staged[2]["bleu1"]
    assert plain[0]["papr_db"] < plain[2]["papr_db"] - 3
    assert [row["energy"] for row in found] == pytest.approx([1] * 9)


def test_words_are_scored_as_written_and_wordless_lines_are_left_out(odd, tmp_path):
    (tmp_path / "in.txt").write_text("The zebra's CAFÉ.\n1234\nThe end!\n", "utf-8")
    settings = Settings(
        bundles=[odd], engine="onnx", data=tmp_path / "in.txt", channels=["none"], precisions=["fp32", "int8"]
    )
    done = run_sweep(settings, tmp_path, plots=False)
    assert [(row["curve"], row["sentences"]) for row in done.rows] == [("odd, fp32", 2), ("odd, int8", 2)]
    assert done.caption.startswith("2 sentences,")
    assert "sent:     the zebra s cafe\n" in (tmp_path / "examples.txt").read_text()


def test_files_as_users_save_them_and_changed_data(odd, tmp_path):
    (tmp_path / "plain.txt").write_text("The vote.\nThe end.")
    (tmp_path / "saved é.TXT.gz").write_bytes(gzip.compress("\ufeffThe vote.\r\n \r\n\r\nThe end.\r\n".encode()))
    (tmp_path / "other.txt").write_text("The vote.\nThe cafe.")

    def sweep(name):
        settings = Settings(bundles=[odd], engine="onnx", data=tmp_path / name, snr_db=[3])
        return run_sweep(settings, tmp_path, plots=False).table

    assert sweep("plain.txt") == sweep("saved é.TXT.gz")
    with pytest.raises(InputError, match="data was"):
        sweep("other.txt")


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_the_public_protocol_scores_as_the_public_code(odd, pickled, engine, tmp_path):
    path, tokens = pickled
    link, batches = open_link(odd, "torch"), [slice(0, 64), slice(64, 70)]
    frames = protocol.PublicTransmitter(odd).transmit(tokens, batches)
    assert frames.lengths.tolist() == [3 * (tokens[rows] > 0).sum(1).max() for rows in batches for _ in tokens[rows]]
    sent, received = (
        [text.replace("<UNK>", "").split() for text in link.detokenize(ids)]
        for ids in (tokens, link.receive_tokens(frames))
    )
    with warnings.catch_warnings(action="ignore"):
        expected = np.mean([sentence_bleu([b], a, (1, 0, 0, 0)) for a, b in zip(sent, received, strict=True)])
    settings = Settings(bundles=[odd], data=path, engine=engine, protocol="public", snr_db=[math.inf])
    done = run_sweep(settings, tmp_path, plots=False)
    assert done.rows[0]["bleu1"] == pytest.approx(expected)
    assert expected > 0
    assert "Public code's protocol" in done.caption
    assert ",public," in (tmp_path / "results.csv").read_text()


def test_the_public_transmitter_scales_a_batch_as_a_whole_and_only_down(odd, odd_files, pickled):
    tokens, transmitter = pickled[1][:8], protocol.PublicTransmitter(odd)
    first = tokens[0][tokens[0] > 0].tolist()
    expected = plain_link(torch.load(odd_files[0]), 4, first, [1])[0].numpy().ravel().view(np.complex64)
    last, powers = transmitter._model.channel_encoder.down, []
    for scale in (100, 1e-4, 0.5):
        last.weight *= scale
        last.bias *= scale
        frames = transmitter.transmit(tokens, [slice(8)])
        powers.append(np.mean(abs(frames.symbols[frames.mask]) ** 2))
    assert (powers[0], powers[1] / powers[2]) == pytest.approx((1, 4), rel=1e-4)
    found = frames.symbols[0, : len(expected)]
    assert found / np.mean(abs(found) ** 2) ** 0.5 == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("name", "variance"), [("awgn", 0.05), ("rician", 0.025)])
def test_the_public_noise_is_halved(odd, name, variance):
    assert deepsc.DeepSCStudy(Settings(bundles=[odd], protocol="public")).named_channel(
        name, 10, 0
    ).noise_variance == pytest.approx(variance)


def test_one_fade_serves_a_public_batch():
    silence = Frames(np.zeros((4, 5000), np.complex64), [5000] * 4)
    noise = protocol.carry_batches(silence, [slice(2), slice(2, 4)], Rayleigh(0, 0)).symbols.var(1)
    assert noise[0::2] == pytest.approx(noise[1::2], rel=0.1)
    assert noise[0] != pytest.approx(noise[2], rel=0.2)


@pytest.mark.skipif(not (SHARED / "deepsc/public").exists(), reason="needs a checkpoint of the public code's recipe")
def test_published_figures_on_a_sample(tmp_path_factory):
    from export.models.deepsc.sources import imported_checkpoint
    from reference.bundle.checkpoint import save_bundle

    files = SHARED / "deepsc/public"
    source = imported_checkpoint(files / "weights.safetensors", files / "vocab.json", heads=8)
    bundle = made_once(tmp_path_factory, "public weights", lambda path: save_bundle(source, path))
    for name, expected in (("standard", 0.300), ("public", 0.695)):
        (row,) = rows(bundle, engine="torch", data=files / "test_data.pkl", samples=256, snr_db=[0], protocol=name)
        assert row["bleu1_low"] < expected < row["bleu1_high"]


@pytest.fixture(scope="module")
def embedder():
    pytest.importorskip("transformers")
    from bench.models.deepsc.similarity import Embedder

    try:
        return Embedder("sbert")
    except InputError as reason:
        pytest.skip(str(reason))


def test_similarity_matches_known_values_and_embeds_each_sentence_once(embedder):
    sent = ["A plane is taking off", "A man is fishing", "A cat is playing a piano", "Fish are swimming", "Yes", "Yes"]
    received = ["An air plane is taking off", "A man is exercising", "A man is playing a guitar", "A fish is swimming"]
    embedded = []
    with embedder._model.register_forward_hook(lambda module, inputs, output: embedded.append(len(output[0]))):
        scores = [embedder.compare(sent, [*received, "Yes", ""]) for _ in range(2)][1]
    assert scores["similarity"] == pytest.approx([0.937, 0.320, 0.312, 0.889, 1, 0], abs=1e-3)
    assert sum(embedded) == 9
    assert scores["similarity_shuffled"][:4].max() < 0.3


def test_similarity_of_another_model_leaves_out_the_marks(embedder, shipped, tmp_path):
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    model = BertModel(BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8))
    model.eval().save_pretrained(tmp_path / "tiny")
    embedder._tokenizer.save_pretrained(tmp_path / "tiny")
    mean = model(**embedder._tokenizer("The vote", return_tensors="pt"))[0][0, 1:-1].mean(0).detach()
    assert type(embedder)(str(tmp_path / "tiny")).embed(["The vote"])[0] == pytest.approx(mean / mean.norm(), abs=1e-5)
    noisy, clean = rows(shipped, samples=6, snr_db=[-5, math.inf], similarity=str(tmp_path / "tiny"))
    assert max(noisy["similarity"], clean["similarity_shuffled"]) < 0.99 < clean["similarity"]
    with pytest.raises(InputError, match="cannot be loaded"):
        rows(shipped, similarity=str(tmp_path))


@pytest.fixture
def tiny_encoder(tmp_path):
    """Saves a similarity model in one folder, with the tokenizer of these words and weights for `rows` tokens."""
    transformers = pytest.importorskip("transformers")

    def save(words=("the", "vote"), rows=7, seed=0):
        torch.manual_seed(seed)
        sizes = dict(hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)
        model = transformers.BertModel(transformers.BertConfig(vocab_size=rows, **sizes), add_pooling_layer=False)
        model.save_pretrained(folder := tmp_path / "encoder")
        if words:
            (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]))
        return folder

    return save


@pytest.mark.parametrize(
    ("options", "cut", "cause"),
    [
        ({"words": ()}, False, "it has no tokenizer files"),
        ({"rows": 6}, False, "its tokenizer has 7 tokens and its weights 6"),
        ({}, True, "header"),
    ],
)
def test_a_similarity_model_that_cannot_serve_is_refused_before_any_work(
    tiny_encoder, tmp_path, monkeypatch, options, cut, cause
):
    folder = tiny_encoder(**options)
    if cut:
        (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:100])
    monkeypatch.chdir(tmp_path)
    for bundle in ([ROOT / "tests/released/deepsc"], None):  # the second would be exported
        with pytest.raises(InputError, match=f"cannot be loaded: .*{cause}"):
            sweep_command(tmp_path / "out", bundle, similarity=str(folder))
    assert list(tmp_path.iterdir()) == [folder]


def test_a_journal_serves_no_other_similarity_model_and_no_other_unknown_word(odd, tiny_encoder, tmp_path):
    def sweep(word, seed):
        (tmp_path / "in.txt").write_text(f"The {word}.")
        fields = dict(data=tmp_path / "in.txt", snr_db=[3], similarity=str(tiny_encoder(seed=seed)))
        return run_sweep(Settings(bundles=[odd], engine="onnx", **fields), tmp_path / "out", plots=False).table

    assert sweep("zebra", 0) == sweep("zebra", 0)
    with pytest.raises(InputError, match="similarity model was"):
        sweep("zebra", 1)
    with pytest.raises(InputError, match="words was"):
        sweep("yak", 0)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.txt", b" \n\n", "holds no text"),
        ("digits.txt", b"12.\n", "no text that odd can carry"),
        ("empty.pkl", pickle.dumps([]), "holds no text"),
        ("latin.txt", b"caf\xe9", "not UTF-8"),
        ("code.pkl", pickle.dumps(print), "holds code"),
    ],
)
def test_bad_data_is_reported_before_any_work(odd, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        run_sweep(Settings(bundles=[odd], data=tmp_path / name), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("fields", "scheduler", "cause"),
    [
        ({"baselines": ["ldpc"]}, None, r"\[sionna\]"),
        ({"similarity": "bert"}, None, r"\[similarity\]"),
        ({}, "unused", r"\[cluster\]"),
        ({"protocol": "public", "beams": [2], "baselines": ["ldpc"]}, None, "takes no beams or baselines"),
        ({"huffman_data": "train.txt"}, None, "is for the baselines"),
    ],
)
def test_missing_extras_and_clashes_are_reported_before_any_work(odd, tmp_path, monkeypatch, fields, scheduler, cause):
    monkeypatch.setattr(study, "find_spec", lambda name: name.startswith("bench"))
    with pytest.raises(InputError, match=cause):
        run_sweep(Settings(bundles=[odd], **fields), tmp_path / "out", scheduler=scheduler)
    assert not (tmp_path / "out").exists()


def test_ids_of_another_vocabulary_are_refused(shipped, pickled):
    with pytest.raises(InputError, match="ids of one vocab"):
        rows(shipped, data=pickled[0])


def test_the_command(shipped, tmp_path):
    options = "-m bench sweep --channel awgn --channel Rayleigh --snr -3:9:6,inf --samples 6 --out"
    result = command(*options.split(), tmp_path, cwd=shipped.parent.parent)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 12
    assert "8 of 8" in result.stderr
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        assert [row["bleu1"] for row in csv.DictReader(file) if row["snr_db"] == "inf"] == ["1", "1"]
    assert {"bleu1.png", "bleu1.pdf", "wer.png", "settings.json"} < {path.name for path in tmp_path.iterdir()}
    assert f"rayleigh at inf dB\nsent:     {LINES[0]}\nreceived: {LINES[0]}" in (tmp_path / "examples.txt").read_text()


@pytest.mark.parametrize("mistake", ["--snr 18:0:3", "--data empty.txt"])
def test_a_mistake_exits_with_status_2_before_an_export(tmp_path, mistake):
    (tmp_path / "empty.txt").touch()
    result = command("-m", "bench", "sweep", *mistake.split(), "--out", "out", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["empty.txt"]


def test_too_many_frames_are_refused(odd, monkeypatch):
    monkeypatch.setattr("bench.models.deepsc.corpus.MAX_POSITIONS", 1200)
    with pytest.raises(InputError, match="limit of 100 frames"):
        rows(odd)


def test_the_manual(shipped, odd, pickled, embedder, tmp_path, monkeypatch, capsys):
    """Each command but those for a cluster, on one sentence, and the Python example."""
    pytest.importorskip("sionna")
    page = (ROOT / "docs/sweep.md").read_text("utf-8").replace("\\\n", "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    (tmp_path / "bundles").mkdir()
    (tmp_path / "bundles/deepsc").symlink_to(shipped)
    (tmp_path / "bundles/mine").symlink_to(odd)
    for name in ("test.txt", "train.txt"):
        (tmp_path / name).write_text("The vote.\n")
    (app := program.application()).command()(sweep_command)
    commands = re.findall(r"^python -m bench sweep (?!.*--scheduler)(.*)", page, re.MULTILINE)
    for options in map(str.split, commands):
        app([*options, "--samples", "1", "--no-plots"], standalone_mode=False)
        assert (tmp_path / options[options.index("--out") + 1] / "results.csv").exists()
    assert len(commands) >= 5
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert "clip" in capsys.readouterr().out


def test_a_sweep_notes_sentences_that_an_imported_model_cuts(odd, tmp_path):
    (data := tmp_path / "a.pkl").write_bytes(pickle.dumps([[1, 5, 2], [1, *[6] * 15, 2]]))
    with pytest.warns(UserWarning, match="1 of 2 sentences are cut"):
        run_sweep(Settings(bundles=[odd], data=data, snr_db=[12], engine="onnx"))
