from itertools import product

import numpy as np
import pytest
import torch

from reference.models.sorter.training import held_out
from runtime import InputError, Sorter
from tests.conftest import command, open_model
from tests.models import sorter

INPUTS = np.array(list(product(range(3), repeat=6)))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return sorter.bundle(tmp_path_factory)


@pytest.mark.parametrize(
    "engine", ["torch", "onnx-fp32", "onnx-fp16", "driver-torch", "driver-ort", "trt-fp32", "onnx-cuda-fp32"]
)
def test_all_inputs_are_sorted_together_and_alone(bundle, engine):
    model = open_model(Sorter, bundle, engine)
    assert model.sort_digits(INPUTS).tolist() == np.sort(INPUTS).tolist()
    for rows in np.split(INPUTS[::27], [1, 2, 3, 6]):
        assert model.sort_digits(rows).tolist() == np.sort(rows).tolist()


def test_a_quarter_is_held_out_whatever_the_process():
    held = held_out(torch.tensor(INPUTS))
    assert 0.22 < held.float().mean() < 0.28
    assert held.nonzero()[:6, 0].tolist() == [4, 7, 9, 11, 12, 16]


def test_the_command_keeps_order_and_blank_lines(bundle):
    result = command("-m", "runtime", "sort", "--bundle", bundle, stdin="\ufeff2 1 0 0 2 1\r\n\r\n 1\t1 0 2 2 2 \n")
    assert (result.returncode, result.stdout) == (0, "0 0 1 1 2 2\n\n0 1 1 2 2 2\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [("0 1 2", "has 3 items"), ("012012", "has 1 items"), ("0 1 2 0 1 3", "holds '3'"), ("0 1 2 0 1 ٢", "holds '٢'")],
)
def test_a_wrong_line_is_named(bundle, line, cause):
    with pytest.raises(InputError, match=f"Line 9003 {cause}"):
        open_model(Sorter, bundle, "onnx-fp32").sort([""] * 9002 + [line])


@pytest.mark.parametrize("digits", [INPUTS[0], INPUTS[:, :5], INPUTS + 1, INPUTS - 1, INPUTS / 1, [[0], [0, 1]]])
def test_a_wrong_array_is_refused(bundle, digits):
    with pytest.raises(InputError, match="digits must"):
        open_model(Sorter, bundle, "onnx-fp32").sort_digits(digits)


def test_reproduce_scores_seen_and_held_out_inputs_apart(bundle):
    result = command("-m", "bench", "reproduce", "sorter", "--steps", 400, "--out", bundle.parent)
    assert "already finished" in result.stderr
    seen, held = ([cell.strip() for cell in line.split("|")[1:4]] for line in result.stdout.splitlines()[2:])
    assert (seen[1], held[0], held[1]) == (seen[2], "held out", held[2])
    assert int(seen[1]) + int(held[1]) == 729


def test_speed_has_a_row_for_each_batch(bundle, capsys):
    from bench.models.sorter.commands import speed

    speed(bundle, "onnx", 0.01, [1, 8])
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()[2:]] == ["1", "8"]
