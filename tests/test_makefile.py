"""Which Python `make` takes."""

import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture
def clone(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / ".python-version").write_text("{}.{}\n".format(*sys.version_info))
    return tmp_path


def make(clone, *arguments):
    return subprocess.run(["make", "--no-print-directory", *arguments], cwd=clone, capture_output=True, text=True)


def test_a_missing_python_is_explained_in_one_line(clone):
    (clone / ".python-version").write_text("3.99\n")
    result = make(clone, "demo")
    assert result.returncode
    (line,) = (result.stdout + result.stderr).splitlines()
    assert "needs Python 3.99" in line
    assert "ONNX Runtime" in line


@pytest.mark.parametrize("same_python", [True, False])
def test_only_an_environment_of_another_python_is_made_anew(clone, same_python):
    (clone / ".venv/bin").mkdir(parents=True)
    (clone / ".venv/bin/python").symlink_to(sys.executable if same_python else shutil.which("false"))
    for name in ("pyvenv.cfg", ".installed"):
        (clone / ".venv" / name).touch()
    planned = make(clone, "--dry-run", "demo", f"PYTHON={sys.executable}").stdout
    assert "-m export deepsc" in planned
    assert ("venv --clear" in planned, "pip install" in planned) == (not same_python, not same_python)
