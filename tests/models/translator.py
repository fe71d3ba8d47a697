"""A toy language pair: number words, translated one by one."""

import numpy as np

from tests.conftest import made_once, trained_once

WORDS = {"eins": "one", "zwei": "two", "drei": "three", "vier": "four", "fünf": "five", "sechs": "six"}
SIZES = dict(encoder_layers=1, decoder_layers=1, width=48, heads=3, feed_forward=64, vocabulary=320, max_tokens=12)


def pairs(count, seed):
    generator = np.random.default_rng(seed)
    sources = [generator.permutation(list(WORDS))[: generator.integers(1, 7)] for _ in range(count)]
    return [(" ".join(words), " ".join(map(WORDS.get, words))) for words in sources]


def write_corpus(folder):
    folder.mkdir()
    for seed, (name, count) in enumerate({"train": 2000, "val": 12, "test": 30}.items()):
        chosen = [pair for pair in pairs(count, seed) if name != "val" or pair[0].count(" ") > 2]
        for language, lines in zip(("de", "en"), zip(*chosen, strict=True), strict=True):
            (folder / f"{name}.{language}").write_text("\n".join(lines) + "\n", "utf-8")


def corpus(tmp_path_factory):
    return made_once(tmp_path_factory, "number words", write_corpus)


def settings(tmp_path_factory):
    return (
        dict(data=corpus(tmp_path_factory), steps=500, batch=48, dropout=0, learning_rate=6e-3, validations=2) | SIZES
    )


def bundle(tmp_path_factory):
    return trained_once(tmp_path_factory, "translator", ("fp32", "fp16", "int8"), **settings(tmp_path_factory))
