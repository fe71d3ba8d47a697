import gzip
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
from bench.models.translator.quality import reproduce_table
from bench.models.translator.speed import CTranslate2Translator
from reference.models.translator import corpus
from runtime import InputError, Translator
from runtime.bundle import Bundle
from tests.conftest import command, open_model
from tests.models import translator

SOURCES, TARGETS = map(list, zip(*translator.pairs(40, seed=9), strict=True))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return translator.bundle(tmp_path_factory)


@pytest.fixture(scope="module")
def model(bundle):
    return open_model(Translator, bundle, "onnx-fp32")


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize(
    "engine",
    [
        "torch",
        "onnx-fp32",
        "onnx-fp16",
        "onnx-int8",
        "fused-frame",
        "fused-tiled",
        "driver-torch",
        "driver-ort",
        "trt-fp32",
    ],
)
def test_every_engine_translates(bundle, engine, beam):
    count = 2 if engine.startswith("fused") else len(SOURCES)
    assert open_model(Translator, bundle, engine).translate([*SOURCES[:count], " "], beam) == [*TARGETS[:count], ""]


@pytest.mark.skipif(not find_spec("ctranslate2"), reason="needs ctranslate2")
def test_ctranslate2_gives_the_same_greedy_output(bundle, model):
    texts = [*SOURCES, "eins eins eins", "unbekannt", "Zwei drei?"]
    assert CTranslate2Translator(bundle, model).variants(1, len(texts))[0](texts) == model.translate(texts, beam=1)


def test_long_texts_are_translated_in_parts_and_in_order(model):
    words = list(translator.WORDS) * 50
    found = model.translate(["zwei", " ".join(words), "", "drei"])
    assert found == ["two", " ".join(map(translator.WORDS.get, words)), "", "three"]


@given(st.lists(st.text("einszwa .!?\n\tü😀", max_size=80), max_size=4))
def test_cutting_texts_into_pieces_loses_nothing(bundle, model, texts):
    from runtime.text import framing

    tokens, index = model.tokenize(texts)
    assert tokens.shape[1] <= model.config.longest_source
    if texts:
        assert Bundle(bundle).tokenizer().decode(*framing.join(tokens, index)) == [" ".join(t.split()) for t in texts]


def test_the_command_prints_a_line_for_each(bundle):
    result = command("-m", "runtime", "translate", "--bundle", bundle, stdin="\ufefffünf eins\r\n\r\nzwei\n")
    assert (result.returncode, result.stdout) == (0, "five one\n\ntwo\n")


def test_reproduce_scores_the_test_set(bundle, tmp_path_factory):
    settings = translator.settings(tmp_path_factory)
    table = reproduce_table(settings.pop("data"), bundle.parent, "de", "en", "onnx", settings)
    assert [cell.strip() for cell in table.splitlines()[6].split("|")[1:4]] == ["test.de", "greedy", "100.0"]
    assert "case:lc|eff:no|tok:13a" in table


@pytest.mark.parametrize("given_as", ["", "Train.DE.gz", "train.en", "train"])
def test_files_are_found_however_they_are_named(tmp_path, given_as):
    (tmp_path / "Train.DE.gz").write_bytes(gzip.compress("\ufeffeins\r\n<3 fünf\r\n\r\n".encode()))
    (tmp_path / "train.en").write_text("one\n<3 five")
    (tmp_path / "val.de").touch(), (tmp_path / "val.en").touch()
    files = corpus.find_pairs(tmp_path / given_as, "de", "en", corpus.TRAINING)
    assert corpus.read_pairs(files) == [("eins", "one"), ("<3 fünf", "<3 five")]


@given(st.lists(st.text("ab<>&; ", min_size=1).map(lambda text: " ".join(text.split())), max_size=5))
def test_iwslt_tags_are_left_out(tmp_path_factory, lines):
    from html import escape

    folder = tmp_path_factory.mktemp("iwslt")
    segments = [f'<seg id="{i}"> {escape(line)} </seg>' for i, line in enumerate(lines)]
    head = ['<?xml version="1.0"?>', "<mteval>", '<srcset setid="a">', '<doc docid="1">', "<title>T</title>"]
    (folder / "IWSLT16.TED.tst2014.de-en.de.xml").write_text("\n".join([*head, *segments, "</doc>", "</mteval>"]))
    (folder / "IWSLT16.TED.tst2014.de-en.en.xml").write_text("\n".join(["<url>u</url>", *lines, "<talkid>1</talkid>"]))
    assert corpus.read_pairs(corpus.find_pairs(folder, "de", "en", corpus.TEST)) == [(line, line) for line in lines]


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [("a\nb\nc\n", "a\nb\n", "train.de has 3 lines and .*train.en has 2"), ("@@\n", "a\n", "too few usable pairs")],
)
def test_a_bad_corpus_is_refused(tmp_path, source, target, cause):
    (tmp_path / "train.de").write_text(source), (tmp_path / "train.en").write_text(target)
    with pytest.raises(InputError, match=cause):
        reference.train("translator", tmp_path / "out", data=tmp_path)
    with pytest.raises(InputError, match=r"train\.fr and train\.en.*--source"):
        reference.train("translator", tmp_path / "out", data=tmp_path, source="fr")


def test_the_classic_preset_has_words_and_three_matrices(tmp_path, tmp_path_factory):
    data, sizes = translator.corpus(tmp_path_factory), translator.SIZES | {"learned_positions": True}
    reference.train("translator", tmp_path / "out", preset="classic", data=data, steps=2, quiet=True, **sizes)
    bundle = Bundle(tmp_path / "out")
    network, tokenizer = reference.load_model(bundle), bundle.tokenizer()
    assert not network.output.weight.equal(network.encoder.embedding.tokens.weight)
    assert tokenizer.decode(*tokenizer.encode(["fünf sieben"])) == ["fünf<UNK>"]
