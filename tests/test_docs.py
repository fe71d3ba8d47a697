"""The manual's commands and links. Pages on one feature have their examples run beside that feature's tests."""

import re
import shlex
import shutil
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pytest
import torch
import typer

from bench.workload import SAMPLES
from reference.bundle.checkpoint import read_checkpoint, save_bundle
from runtime.bundle import Bundle
from tests.conftest import ROOT
from tests.models import sorter, translator
from tests.public_format import random_checkpoint, write_vocabulary

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = re.compile(r"^(?:python|torchrun .*?) -m ((?:runtime|reference|export|bench)(?: [^>\n]*)?)(?:>.*)?$", re.M)
IN_A_SENTENCE = re.compile(r"`python -m ((?:runtime|reference|export|bench)(?: [^`]*)?)`")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8").replace("\\\n", ""), re.DOTALL)


def commands(page):
    """Those in blocks, and then those in sentences, where some are only named."""
    lines = [line for block in blocks(page, "sh") for line in COMMAND.findall(block)]
    named = r"^(runtime|reference|export|bench (sweep|tune))$|\b(NAME|MODEL)\b"
    lines += [line for line in IN_A_SENTENCE.findall(page.read_text("utf-8")) if not re.search(named, line)]
    return [shlex.split(line, comments=True) for line in lines]


def invoke(package, *arguments, for_real=True):
    """Run a command in this process, or else only check its options and their values."""

    def disarm(command):
        command.callback = lambda **options: None
        for each in getattr(command, "commands", {}).values():
            disarm(each)

    command = typer.main.get_command(import_module(f"{package}.__main__").app)
    if not for_real:
        disarm(command)
    with suppress(typer.Exit):
        command.main(list(arguments), standalone_mode=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_is_one_and_every_link_leads_somewhere(page):
    for words in commands(page):
        invoke(*words, for_real=False)
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("package", ["runtime", "reference", "export", "bench"])
def test_every_command_and_option_has_help(package):
    def unexplained(command):
        yield from (f"{command.name} {each.name}" for each in [command, *command.params] if not each.help)
        for each in getattr(command, "commands", {}).values():
            yield from unexplained(each)

    assert not list(unexplained(typer.main.get_command(import_module(f"{package}.__main__").app)))


@pytest.fixture
def workplace(shipped, tmp_path, tmp_path_factory, monkeypatch):
    """A folder with the files that the pages name."""
    made = {"sorter": sorter.bundle(tmp_path_factory), "translator": translator.bundle(tmp_path_factory)}
    for name, bundle in (made | {"deepsc": shipped}).items():
        shutil.copytree(bundle, tmp_path / "bundles" / name)
    for name in ("texts.txt", "corpus.txt"):
        (tmp_path / name).write_text("\n".join(SAMPLES.read_text("utf-8").splitlines()[:20]), "utf-8")
    shutil.copytree(translator.corpus(tmp_path_factory), tmp_path / "multi30k")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "Pay 512.75 EUR to Zoë by 3 May!"),
        ("docs/link.md", ""),
        ("docs/sorter.md", "['0 0 1 1 2 2']\n[[0 0 1 1 2 2]]\n0 0 1 1 2 2\n"),
        ("docs/translator.md", "']\n"),
    ],
)
def test_a_pages_programs_and_runtime_commands_run(page, printed, capsys):
    exec("".join(blocks(ROOT / page, "python")), {})
    for words in commands(ROOT / page):
        if words[0] == "runtime":
            invoke(*words)
    output = capsys.readouterr().out
    assert printed in output
    assert output


# Commands that a test does not run from its page, by a pattern, and why.
LEFT_OUT = {
    r"--engine (fused|trt)": "needs a GPU",
    r"--scheduler": "test_sweep_cluster.py runs the same through `run_sweep`",
    r"^export deepsc --bundle bundles/tuned$": "training.md has it with another folder",
    r"^export deepsc$": "the `shipped` fixture runs it",
    r"^runtime (decode|predict)|^reference adapt|pathloss|^bench \w+ autoencoder|adapted": "its model's tests run it",
    r"--similarity|--baseline|test_data.pkl": "test_sweep.py runs it, with the extras and the files",
}
ONE_LAYER = "--encoder-layers 1 --decoder-layers 1 --width 8 --heads 2 --feed-forward 8 --vocabulary 300"
# What is added to a command, by the first pattern that it matches.
SHORTER = {
    r"^reference train deepsc .*--start": "--steps 1 --batch 4",
    r"^reference train (deepsc|translator)": f"--steps 1 --batch 4 {ONE_LAYER}",
    r"^reference train sorter": "--steps 1 --layers 1",
    r"^reference train autoencoder": "--steps 3 --rounds 1 --pairs 100 --hidden 8",
    r"^export deepsc --checkpoint": "--heads 4 --no-guess",
    r"--trt": "--bundle bundles/tiny",
    r"^export .* int8": "--out bundles/int8",
    r"^export deepsc --bundle(?!.*--describe)": "--no-guess",
    r"^bench sweep": "--samples 2 --no-plots",
    r"^bench train": "--batch 2 --seconds 0.001",
    r"^bench text": "--count 10",
    r"^bench adapters --calls": "--calls 20",
    r"^bench adapters": "--batch 2 --seconds 0.001",
    r"^bench reproduce sorter": "--steps 400",
    r"^bench reproduce translator": "--config translator.toml",
    r"^bench speed sorter": "--batch 2 --seconds 0.001",
    r"^bench speed": "--seconds 0.001",
    r"^bench$": "--batch 2 --seconds 0.001 --data texts.txt --peer none",
    r"^bench --": "--batch 2 --seconds 0.001",
}
EXTRAS = {r"ctranslate2|^bench speed translator": "ctranslate2", r"^bench adapters$": "sionna", "--trt": "tensorrt_rtx"}


def matched(table, line):
    return next((value for pattern, value in table.items() if re.search(pattern, line)), "")


def shortened(line):
    """The words of a command with what `SHORTER` adds, which takes the place of the same option in it."""
    added = matched(SHORTER, line)
    for option in re.findall(r"--[\w-]+(?= [^-])", added):
        line = re.sub(rf" {option} \S+", "", line)
    return shlex.split(f"{line} {added}")


def runnable(page):
    lines = dict.fromkeys(map(shlex.join, commands(page)))
    return [line for line in lines if not matched(LEFT_OUT, line)]


@pytest.fixture
def named_files(workplace, odd, tmp_path, tmp_path_factory, monkeypatch):
    """The other files that commands name, with small models for the large ones. Gives what stands for each word."""
    shutil.rmtree("bundles")
    shutil.copytree(odd, "bundles/deepsc")
    for name, model in {"tiny": "deepsc", "sorter": "sorter"}.items():
        save_bundle(read_checkpoint(ROOT / "tests/released" / model), Path("bundles", name))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.save(random_checkpoint(words=300, layers=(1, 1)), "checkpoint_80.pth")
    write_vocabulary(tmp_path / "vocab.json", 300)
    settings = translator.settings(tmp_path_factory) | {"data": "multi30k"}
    (tmp_path / "translator.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
    yield {"BUNDLE": "bundles/deepsc", "DIR": "bundles/deepsc", "FILE": "texts.txt", "gpu.json": "cpu.json"}
    torch.set_flush_denormal(False)


@pytest.mark.filterwarnings("ignore::runtime.LossyTextWarning")
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_a_pages_commands_run_one_after_another(page, named_files, tmp_path_factory, capsys):
    if finished := {"sorter": sorter, "translator": translator}.get(page.stem):  # `reproduce` need not train again
        shutil.copytree(finished.bundle(tmp_path_factory).parent, "results")
    for line in runnable(page):
        if extra := matched(EXTRAS, line):
            pytest.importorskip(extra)
        words = [named_files.get(word, word) for word in shortened(line)]
        invoke(*words)
        assert capsys.readouterr().out or Path(words[words.index("--out") + 1]).stat().st_size, line


@pytest.mark.usefixtures("workplace")
def test_the_training_pages_settings_file_and_call():
    page = ROOT / "docs/training.md"
    Path("settings.toml").write_text("".join(blocks(page, "toml")))
    invoke(*f"reference train deepsc --config settings.toml --out a --steps 1 --batch 4 {ONE_LAYER}".split())
    assert Bundle("a").manifest.architecture.symbols_per_token == 4
    (call,) = re.findall(r"`(reference\.train\(.*)\)`", page.read_text("utf-8"))
    exec(f"import reference; {call}, steps=1, batch=4)", {})
    assert Bundle("bundles/mine").manifest.architecture.layer.width == 96
