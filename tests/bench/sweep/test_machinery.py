"""Ranges, intervals, files and resuming, on a study that needs no engine."""

import csv
import json
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from bench.metrics.metric import Metric, ratio
from bench.metrics.tally import Tally
from bench.sweep import Settings, run, run_sweep
from bench.sweep.journal import open_journal
from bench.sweep.ranges import parse_numbers
from bench.sweep.study import Study
from runtime import AWGN, Frames, InputError


class Bpsk(Study):
    options = frozenset({"bits"})
    baseline_labels = {"same": "=Same $x$"}
    parts, lanes = 3, 2
    calls, interrupt_at, engine = [], None, "numpy"

    def metrics(self):
        return [Metric("ber", "Bit error rate", ratio("errors", "bits"), scale="log", printed=True)]

    def load(self, system):
        return self.engine, "fp32"

    def measure(self, cell, part):
        if (cell.snr_db, part) == self.interrupt_at:
            raise KeyboardInterrupt
        self.calls.append((cell, part))
        received = self.channel(cell, 0, 4000 * part)(Frames(np.ones((4000, 1), complex), [1] * 4000))
        return Tally.of({"errors": received.symbols.real[:, 0] < 0, "bits": np.ones(4000)})


@pytest.fixture
def sweep(odd, monkeypatch):
    monkeypatch.setattr(run, "find_study", lambda bundles: Bpsk)
    monkeypatch.setattr(Bpsk, "calls", [])

    def call(out=None, plots=False, **fields):
        return run_sweep(Settings(**{"bundles": [odd], "snr_db": [0, 4]} | fields), out, plots=plots)

    return call


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["0:18:3"], [0, 3, 6, 9, 12, 15, 18]),
        (["-6:1:3, inf", "2.5"], [-6, -3, 0, math.inf, 2.5]),
        (["0:0.3:0.1"], [0, 0.1, 0.2, 0.3]),
        (["6:0:-3", "−2", "4:4:1"], [6, 3, 0, -2, 4]),
    ],
)
def test_ranges(texts, numbers):
    assert parse_numbers("--snr", texts) == numbers


@pytest.mark.parametrize("text", ["", "loud", "nan", "0:18", "18:0:3", "0:18:0", "0:3:18", "0:inf:3", "0:1e300:1e-300"])
def test_a_bad_range_is_named(text):
    with pytest.raises(InputError, match=f"--snr '{text}'"):
        parse_numbers("--snr", [text])


@given(st.text("0123456789:,.-e inf", max_size=14))
def test_any_text_gives_numbers_or_a_message(text):
    with suppress(InputError):
        numbers = parse_numbers("--snr", [text])
        assert numbers
        assert not any(map(math.isnan, numbers))


@given(st.integers(-50, 50), st.integers(1, 30), st.integers(1, 40))
def test_a_range_includes_its_end(start, step, steps):
    numbers = parse_numbers("--snr", [f"{start / 10}:{(start + step * steps) / 10}:{step / 10}"])
    assert numbers == [(start + step * i) / 10 for i in range(steps + 1)]


def test_the_interval_of_a_mean_is_students_however_it_is_cut():
    values = np.random.default_rng(0).normal(3, 2, 40)
    first, second = (Tally.of({"x": part, "n": np.ones(len(part))}) for part in np.split(values, [7]))
    _, *interval = Metric("x", "", ratio("x", "n"), "real").columns(first + second).values()
    assert interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("errors", [0, 3, 500, 5000])
def test_the_interval_of_a_share_is_wilsons(errors):
    tally = Tally.of({"x": np.arange(5000) < errors, "n": np.ones(5000)})
    _, *interval = Metric("x", "", ratio("x", "n")).columns(tally).values()
    assert interval == pytest.approx(stats.binomtest(errors, 5000).proportion_ci(method="wilson"), rel=2e-3, abs=1e-12)


@pytest.mark.parametrize("kind", ["share", "positive"])
def test_intervals_cover_a_rate_of_clustered_errors(kind):
    generator, metric, covered = np.random.default_rng(0), Metric("x", "", ratio("errors", "words"), kind), 0
    for words in generator.integers(5, 30, (4000, 200)):
        errors = generator.binomial(words, generator.beta(1, 3, 200))
        _, low, high = metric.columns(Tally.of({"errors": errors, "words": words})).values()
        covered += low < 0.25 < high
    assert 0.935 < covered / 4000 < 0.965


def test_any_study_gets_rows_files_and_plots(sweep, tmp_path):
    out = tmp_path / "résultats 1"
    done = sweep(out, True, channels=["awgn", "Rayleigh", "none"], snr_db=[4, math.inf, 0, 4], baselines=["same"])
    with (out / "results.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [(row["channel"], row["snr_db"]) for row in rows[:7]] == [
        *((name, snr) for name in ("awgn", "rayleigh") for snr in ("0", "4", "inf")),
        ("none", "inf"),
    ]
    assert [row["curve"] for row in rows] == ["odd"] * 7 + ["'=Same $x$"] * 7
    assert [float(row["ber"]) for row in rows] == pytest.approx([row["ber"] for row in done.rows])
    assert done.rows[0]["ber"] == pytest.approx(stats.norm.sf(2**0.5), abs=0.01)
    assert done.rows[2]["ber"] == 0 < done.rows[2]["ber_high"]
    record = json.loads((out / "settings.json").read_text("utf-8"))
    assert record["settings"]["snr_db"] == [0, 4, "inf"]
    assert "numpy" in record["versions"]
    assert Image.open(out / "ber.png").width > 1000
    assert b"/Type3" not in (out / "ber.pdf").read_bytes()


def test_an_interrupted_sweep_resumes_with_nothing_lost(sweep, tmp_path, monkeypatch):
    whole = sweep(tmp_path / "whole")
    Bpsk.calls.clear()
    with monkeypatch.context() as patch:
        patch.setattr(Bpsk, "interrupt_at", (4, 1))
        with pytest.raises(KeyboardInterrupt):
            sweep(tmp_path / "cut")
    with (tmp_path / "cut/journal.jsonl").open("a") as file:
        file.write('[[1,1],{"count":40')  # as a kill in the middle of a write leaves it
    assert 3 <= len(Bpsk.calls) < 6
    assert sweep(tmp_path / "cut").rows == sweep(tmp_path / "cut").rows == whole.rows
    assert len(Bpsk.calls) == 6
    assert (tmp_path / "cut/results.csv").read_bytes() == (tmp_path / "whole/results.csv").read_bytes()


@given(st.lists(st.binary(max_size=20) | st.sampled_from([b"[]", b"[[0,0],{}]", b"[1,2]", b"null"]), max_size=5))
def test_damaged_journal_lines_are_passed_over(tmp_path_factory, lines):
    folder = tmp_path_factory.mktemp("journal")
    (folder / "journal.jsonl").write_bytes(b"\n".join(lines))
    with open_journal(folder) as journal:
        journal.begin({})
        assert not journal.tallies


def scaled(gain):
    return lambda frames: frames.with_symbols(frames.symbols * gain)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"snr_db": [0]}, "snr_db was"),
        ({"channels": {"weak": "awgn"}}, "channels was"),
        ({}, "other engines"),
    ],
)
def test_resuming_with_other_settings_is_refused(sweep, tmp_path, monkeypatch, change, cause):
    sweep(tmp_path, channels={"weak": scaled(0.5)})
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    monkeypatch.setattr(Bpsk, "engine", "abacus")
    with pytest.raises(InputError, match=cause):
        sweep(tmp_path, **{"channels": {"weak": scaled(0.5)}} | change)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.*")}


@pytest.mark.parametrize("name", ["results.csv", "settings.json", "ber.png"])
def test_a_users_file_is_not_overwritten(sweep, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds a {name}"):
        sweep(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_two_sweeps_cannot_share_a_folder(sweep, tmp_path):
    with open_journal(tmp_path), pytest.raises(InputError, match="Another sweep"):
        sweep(tmp_path)


def test_callables_are_channels(sweep):
    seeds = []

    def maker(snr_db, seed):
        seeds.append(seed)
        return AWGN(snr_db, seed)

    channels = {"awgn": "awgn", "class": AWGN, "stage": scaled(1), "flipped": scaled(-1), "maker": maker}
    rates = {row["channel"]: row["ber"] for row in sweep(channels=channels, snr_db=[0]).rows}
    assert rates["awgn"] == rates["class"] == rates["stage"] == pytest.approx(1 - rates["flipped"], abs=0.01)
    assert rates["maker"] == pytest.approx(rates["awgn"], abs=0.01)
    assert len(set(seeds)) == Bpsk.parts


def test_a_channel_with_state_is_called_in_one_order_on_any_number_of_threads(sweep, monkeypatch):
    def rows(lanes):
        generator = np.random.default_rng(0)
        monkeypatch.setattr(Bpsk, "lanes", lanes)

        def fade(frames):
            return frames.with_symbols(frames.symbols * generator.random((4000, 1)))

        return sweep(channels=[fade, "awgn"], snr_db=range(12)).rows

    assert rows(8) == rows(1)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"channels": ["fibre"]}, "no channel 'fibre'"),
        ({"channels": "awgn"}, "list of channels"),
        ({"channels": [AWGN(3)]}, "SNR of its own"),
        ({"channels": [scaled(1), scaled(2)]}, "two channels are called"),
        ({"channels": [lambda frames: frames.symbols]}, "must return"),
        ({"baselines": ["morse"]}, "no baseline 'morse'"),
        ({"beams": [4]}, "takes no beams"),
        ({"bits": [13]}, "bits"),
        ({"snr_db": [math.nan]}, "snr_db"),
        ({"snr_db": []}, "snr_db"),
        ({"snr_db": range(10_001)}, "over the limit of 10,000"),
        ({"engine": "abacus"}, "no engine 'abacus'"),
        ({"snr": [3]}, "snr: Extra"),
    ],
)
def test_bad_settings_are_named(sweep, fields, cause):
    with pytest.raises(InputError, match=cause):
        sweep(**fields)
