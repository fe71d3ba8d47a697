"""The manual's commands and links. Pages on one feature have their examples run beside that feature's tests."""

import re
import shlex
import shutil
from contextlib import suppress
from importlib import import_module

import pytest
import typer

from bench.workload import SAMPLES
from tests.conftest import ROOT
from tests.models import sorter, translator

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = re.compile(r"^(?:python|torchrun .*?) -m ((?:runtime|reference|export|bench)(?: [^>\n]*)?)(?:>.*)?$", re.M)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8").replace("\\\n", ""), re.DOTALL)


def commands(page):
    return [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in COMMAND.findall(block)]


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


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", ["training.md", "sorter.md", "translator.md"])
def test_a_pages_trainings_take_a_step(page, tmp_path, capsys):
    (tmp_path / "settings.toml").write_text("".join(blocks(ROOT / "docs/training.md", "toml")))
    trainings = [words for words in commands(ROOT / "docs" / page) if words[:2] == ["reference", "train"]]
    trainings += [["reference", "train", "deepsc", "--config", "settings.toml"]] * (page == "training.md")
    for number, words in enumerate(trainings):
        invoke(*words, "--steps", "1", "--batch", "4", "--out", str(number))
    assert capsys.readouterr().out.split() == list(map(str, range(len(trainings)))) != []
