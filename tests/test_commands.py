import json

import pytest

from tests.conftest import GPU, command


def send(shipped, *arguments, stdin=""):
    return command("-m", "runtime", "send", *arguments, cwd=shipped.parent.parent, stdin=stdin)


def test_send_prints_results_and_notes_apart(shipped):
    result = send(shipped, "Pay 512.75 EUR to Zoë by 3 May!", "Thank you.", "--snr", "12", "--seed", "0")
    assert result.stdout == "Pay 512.75 EUR to Zoë by 3 May!\nThank you.\n"
    assert f"Engine {'fused (fp16)' if GPU else 'onnx (fp32)'}" in result.stderr


def test_a_reported_seed_repeats_the_run(shipped):
    options = "The vote will take place tomorrow.", "--snr", "0", "--channel", "Rician", "--beam", "2"
    first = send(shipped, *options)
    assert send(shipped, *options, "--seed", first.stderr.split("seed=")[1].split(")")[0]).stdout == first.stdout


def test_each_input_line_gets_one_line(shipped, tmp_path):
    (tmp_path / "in.txt").write_text("First.\n\nLast.", "utf-8-sig", newline="\r\n")
    assert send(shipped, "--file", tmp_path / "in.txt", "--channel", "none").stdout == "First.\n\nLast.\n"
    lines = send(shipped, "--snr", "-20", "--seed", "0", stdin="Noise can spell a line break.\n" * 60).stdout
    assert len(lines.splitlines()) == 60


def test_a_word_vocabulary_tells_what_it_lost(shipped, odd):
    result = send(shipped, "The vote costs 5.", "--bundle", odd)
    assert "Dropped: '5'. Sent as <UNK>: 'costs'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("runtime send hi --snr nan", "snr_db must be a number"),
        ("runtime send hi --snr loud", "Invalid value for '--snr'"),
        ("runtime send hi --channel fibre", "no channel 'fibre'"),
        ("runtime send hi --snr 3 --snr 6", "--snr is given 2 times"),
        ("runtime send hi --channel none --snr 3", "--snr has no effect"),
        ("runtime send hi --length-penalty 1", "--length-penalty has no effect"),
        ("runtime send hi --beam 0", "beam must be"),
        ("runtime send hi --bundle nowhere", "no bundle at nowhere"),
        ("runtime send --file nothing.txt", "nothing.txt: No such file"),
        ("export sorter --no-guess", "No such option"),
        ("export deepsc --checkpoint a.pth", "needs --vocab"),
        ("export deepsc --checkpoint a.pth --vocab nothing.json", "nothing.json: No such file"),
        ("bench --engine abacus", "no engine 'abacus'"),
        ("bench --bundle mine sweep --out results", "--bundle comes before sweep"),
        ("bench --data nothing.txt", "nothing.txt: No such file"),
        *([] if GPU else [(f"{tool} --engine fused", "GPU") for tool in ("runtime send hi", "bench --beam 32")]),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(shipped, arguments, cause):
    result = command("-m", *arguments.split(), cwd=shipped.parent.parent)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_bench_prints_and_saves_engines_beside_peers(odd, tmp_path):
    options = "--engine onnx --precision fp32 --batch 1 --batch 4 --seconds 0.05 --peer eager --peer ctranslate2"
    pytest.importorskip("ctranslate2")
    result = command("-m", "bench", "--bundle", odd, *options.split(), "--json", tmp_path / "out.json")
    assert result.returncode == 0, result.stderr
    assert "onnx fp32 than ctranslate2 int8" in result.stdout
    saved = json.loads((tmp_path / "out.json").read_text())
    ours, *peers = saved["cases"][0]["systems"]
    assert [peer["name"] for peer in peers] == ["eager", "ctranslate2", "ctranslate2"]
    assert ours["parity"]["passed"]
    assert ours["speedup"]["ctranslate2 int8"]["1"] == peers[2]["batches"]["1"]["p50_s"] / ours["batches"]["1"]["p50_s"]
    assert saved["workload"]["frames"] >= 200
    assert "onnxruntime" in saved["machine"]


def test_bench_measures_each_precision(odd, tmp_path):
    (tmp_path / "in.txt").write_text("The vote.\nThe end.")
    options = "--engine onnx --precision int8 --precision fp32 --beam 2 --batch 1 --seconds 0.01 --peer none"
    (tmp_path / "out.json").write_text("mine")
    result = command("-m", "bench", "--bundle", odd, *options.split(), "--data=in.txt", "--json=out.json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    (case,) = json.loads((tmp_path / "out.json").read_text())["cases"]
    assert [system["precision"] for system in case["systems"]] == ["fp32", "int8"]
    assert (tmp_path / "out.json.old-1").read_text() == "mine"


def test_bench_fails_when_parity_does(odd, tmp_path):
    program = """
import sys, bench.parity, bench.__main__ as main
bench.parity.tensor_error = lambda found, expected: 1.0
main.program.run(main.app)
"""
    options = "--engine onnx --precision fp32 --batch 1 --seconds 0.01 --peer none"
    result = command("-c", program, "--bundle", odd, *options.split())
    assert result.returncode == 1
    assert "FAIL" in result.stdout
