"""No `bench` command loses a file or ignores an option."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from bench.outputs import LEDGER, OutputFile, Outputs
from runtime import InputError
from tests.conftest import RELEASED
from tests.test_docs import invoke

pytestmark = pytest.mark.filterwarnings("ignore::runtime.LossyTextWarning")
SWEEP = "sweep --bundle deepsc --data corpus.txt --engine onnx --channel awgn,rayleigh --snr 0,12 --no-plots --out"
PATHLOSS = "reproduce pathloss --data rays.npz --out"


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


def bench(line):
    invoke("bench", *line.split())


def held(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*") if path.is_file()}


@pytest.fixture
def quick_pathloss(monkeypatch):
    """The command's own work on files, with tables that take no training."""
    monkeypatch.setattr("reference.models.pathloss.users.load_users", lambda *_: None)
    monkeypatch.setattr("bench.models.pathloss.trials.run_trials", lambda *_: [])
    monkeypatch.setattr("bench.models.pathloss.metrics.results_file", lambda _: b"split,method,seed,users,\n")


@pytest.mark.usefixtures("quick_pathloss")
@pytest.mark.parametrize("with_ledger", [True, False])
@pytest.mark.parametrize(("first", "second"), [(SWEEP, PATHLOSS), (PATHLOSS, SWEEP)], ids=["sweep", "pathloss"])
def test_two_commands_refuse_each_others_folder_and_take_their_own(first, second, with_ledger):
    bench(f"{first} results")
    before = held("results")
    if not with_ledger:
        Path("results", LEDGER).unlink()
    with pytest.raises(InputError, match=r"results holds a results\.csv"):
        bench(f"{second} results")
    bench(f"{first} results")
    assert held("results") == before


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (PATHLOSS, "results.md"),
        (PATHLOSS, "area.png"),
        (SWEEP, "journal.jsonl"),
        ("reproduce sorter --out", "results.md"),
        ("reproduce translator --data pairs --out", "test.de.translated"),
        ("reproduce autoencoder --out", "results.json"),
    ],
)
def test_a_users_file_is_refused_before_any_work(line, name):
    for folder in ("results", "pairs"):
        Path(folder).mkdir()
    for file in ("val.de", "val.en", "test.de", "test.en"):
        Path("pairs", file).write_text("a")
    Path("results", name).write_text("mine")
    with pytest.raises(InputError, match=f"results holds a {name}"):
        bench(f"{line} results")
    assert held("results") == {name: b"mine"}


@pytest.mark.parametrize("folder", ["new", "sweep"], ids=["of today", "of 0.3.0"])
def test_a_sweep_keeps_a_file_that_the_user_has_changed(folder, capsys):
    if folder == "new":
        bench(f"{SWEEP} new")
    before = held(folder)
    for number in (1, 2):
        Path(folder, "results.csv").write_text(f"edit {number}")
        bench(f"{SWEEP} {folder}")
    assert held(folder) == before | {"results.csv.old-1": b"edit 1", "results.csv.old-2": b"edit 2"}
    assert "kept as results.csv.old-2" in capsys.readouterr().err


def test_a_journal_whose_settings_are_damaged_serves_nothing():
    bench(f"{SWEEP} new")
    Path("new/settings.json").write_text("{")
    with pytest.raises(InputError, match=r"settings\.json is missing, damaged"):
        bench(f"{SWEEP} new --seed 1")


def test_a_journal_that_an_editor_has_saved_resumes(capsys):
    for file in map(Path, ("sweep/settings.json", "sweep/journal.jsonl")):
        file.write_text(file.read_text().replace("\n", "\n\n"), "utf-8-sig", newline="\r\n")
    bench(f"{SWEEP} sweep")
    assert "4 of 4 tasks are done" in capsys.readouterr().err


def test_a_task_whose_sum_is_no_number_is_measured_again(capsys):
    journal = Path("sweep/journal.jsonl")
    journal.write_text(re.sub(r'"sums":\[[^,]*', '"sums":[null', journal.read_text(), count=1))
    bench(f"{SWEEP} sweep")
    assert "3 of 4 tasks are done" in capsys.readouterr().err


def test_a_named_file_replaces_only_the_commands_own_content():
    Path("out").mkdir()
    Path("out/run.json").write_text("mine")
    Path("link.json").symlink_to("out/run.json")
    for content in (b"first", b"second"):
        OutputFile(Path("link.json"), "--json").write(content)
    assert held("out") == {"run.json": b"second", "run.json.old-1": b"mine"}
    with pytest.raises(InputError, match="from bench --json"):
        OutputFile(Path("out/run.json"), "plot")


@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="needs a path for a pipe")
def test_a_named_pipe_is_written_to():
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as pipe, open(writing, "wb"):
        OutputFile(Path(f"/dev/fd/{writing}"), "--json").write(b"{}")
        assert pipe.read(2) == b"{}"


@given(st.lists(st.binary(max_size=12) | st.sampled_from([b"[1,2]", b"null", b'["a", "b', b"[[],{},0]"]), max_size=4))
def test_a_damaged_ledger_loses_nothing(tmp_path_factory, lines):
    outputs = Outputs(tmp_path_factory.mktemp("ledger"), "sweep")
    (outputs.folder / LEDGER).write_bytes(b"\n".join(lines))
    (outputs.folder / "a").write_text("mine")
    for content in (b"first", b"second"):
        outputs.write("a", content)
    assert held(outputs.folder) == {"a": b"second", "a.old-1": b"mine"}


def test_a_plot_keeps_a_users_figure_and_gives_each_case_one_look(monkeypatch):
    run = json.loads(Path("benchmark.json").read_text())
    run["cases"][0]["title"] = "costs $^$"
    Path("other.json").write_text(json.dumps(run, indent=1), "utf-8-sig", newline="\r\n")
    Path("speed.png").write_text("mine")
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (figures.append(self), save(self, *a, **k)))
    bench("plot benchmark.json other.json --out speed.png")
    assert Path("speed.png.old-1").read_text() == "mine"
    (legend,) = figures[0].legends
    assert [text.get_text() for text in legend.get_texts()] == ["awgn at 12 dB, greedy", "costs $^$"]
    drawn = [axes.lines[0].get_color() for axes in figures[0].axes]
    assert [line.get_color() for line in legend.get_lines()] == drawn == ["C0", "C1"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--seconds 1 --seconds=2", "--seconds is given 2 times"),
        ("sweep --out a --data a.txt --data b.txt", "--data is given 2 times"),
        ("text --precision int8 --precision fp32", "--precision is given 2 times"),
        ("speed pathloss --precision int8 --precision fp32", "--precision is given 2 times"),
        ("reproduce sorter --out a --seed 1 --seed 2", "--seed is given 2 times"),
        ("--precision int4", "no precision 'int4'"),
        ("--channel none --snr 3", "--snr has no effect"),
        ("--peer none --peer eager", "--peer none cannot"),
        ("--peer eager --beam 4", "no beam search"),
        ("sweep --out a --channel none --snr 3", "snr_db has no effect"),
        ("sweep --out a --fading symbol", "fading has no effect"),
        ("sweep --out a --length-penalty 1", "length_penalty has no effect"),
        ("adapters --calls 10 --batch 4", "--batch has no effect"),
        ("speed autoencoder --long-run 100 --seconds 1", "--seconds has no effect"),
        ("reproduce autoencoder --out a --fine-tune 0 --fine-tune 5", "--fine-tune 0"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(line, cause):
    with pytest.raises(InputError, match=cause):
        bench(line)


def test_a_translators_settings_file_is_not_overridden_by_defaults(monkeypatch):
    Path("settings.toml").write_text('source = "fr"\nseed = 5\n')
    calls = []
    monkeypatch.setattr("bench.models.translator.quality.reproduce_table", lambda *given: calls.append(given))
    bench("reproduce translator --data pairs --out a --config settings.toml")
    ((_, _, source, target, _, flags),) = calls
    assert (source, target, flags["seed"]) == ("fr", "en", None)
