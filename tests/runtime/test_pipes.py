"""Commands and streams whose input comes slowly, and whose output may fail."""

import os
import select
import signal
import subprocess
import sys
import threading
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import AWGN, InputError, Link
from runtime.text.lines import _split, read_lines
from runtime.text.tokenizer import pieces
from tests.conftest import user_environment
from tests.models import sorter, translator

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs pipes, signals and /dev/full")


def started(*arguments, **streams):
    environment = {name: value for name, value in user_environment().items() if name != "PYTHONUNBUFFERED"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, text=True, **streams)


@pytest.mark.parametrize(
    ("command", "line", "answer"),
    [("send", "Yes.", "Yes."), ("translate", "eins zwei", "one two"), ("sort", "2 1 0 0 2 1", "0 0 1 1 2 2")],
)
def test_a_line_is_answered_while_the_pipe_stays_open(shipped, tmp_path_factory, command, line, answer):
    bundle = (
        shipped if command == "send" else {"translate": translator, "sort": sorter}[command].bundle(tmp_path_factory)
    )
    with started("-m", "runtime", command, "--bundle", bundle) as process:
        for _ in range(3):
            print(line, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 60)[0]
            assert process.stdout.readline() == answer + "\n"
    assert process.returncode == 0


def test_a_stream_answers_its_first_text_at_once_and_starts_no_thread(shipped):
    link, numbers, threads = Link.load(shipped, "onnx", threads=1), count(), threading.active_count()
    stream = link.stream("Yes." for _ in numbers)
    assert next(stream) == "Yes."
    assert (next(numbers), threading.active_count()) == (1, threads)


@pytest.mark.parametrize("threads", [None, 1])
def test_chunks_change_no_result(shipped, monkeypatch, threads):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    link, texts = Link.load(shipped, "onnx", threads=threads), [f"Vote {number}." for number in range(21)]
    expected = link.send(texts, AWGN(2, seed=0))
    monkeypatch.setattr("runtime.text.chunking._CHUNK_TEXTS", 4)
    assert list(link.stream(iter(texts), AWGN(2, seed=0))) == link.send(texts, AWGN(2, seed=0)) == expected


def test_output_that_fails_gives_one_message_or_for_a_closed_pipe_none(shipped):
    def outcome(*texts, **streams):
        process = started("-m", "runtime", "send", *texts, "--bundle", shipped, **streams)
        notes = process.communicate()[1].splitlines()
        return process.returncode, [note for note in notes if not note.startswith(("Engine", "Cannot use"))]

    with open("/dev/full", "w") as full:
        assert outcome("Hello", stdout=full) == (2, ["Error: Standard output: No space left on device."])
    reading, writing = os.pipe()
    os.close(reading)
    assert outcome("Hello", stdout=writing) == (1, [])
    os.close(writing)
    assert outcome(preexec_fn=lambda: os.close(0)) == (2, ["Error: There is no standard input. Give texts, or --file."])
    assert outcome("Hello", preexec_fn=lambda: os.close(1))[1] == ["Error: There is no standard output to print to."]


@pytest.mark.parametrize("package", ["runtime", "reference", "export", "bench"])
def test_ctrl_c_during_the_imports_prints_no_traceback(package):
    program = f"""
import os, runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, details: event == "import" and details[0] == "numpy" and os.kill(os.getpid(), 2))
runpy.run_module({package!r}, run_name="__main__", alter_sys=True)
"""
    process = started("-c", program)
    assert (process.communicate(), process.returncode) == (("", ""), -signal.SIGINT)


def test_ctrl_c_that_a_library_turns_into_another_error_prints_no_traceback():
    program = """
import signal
from runtime.cli import program as cli
signal.signal(signal.SIGINT, signal.default_int_handler)

def command():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt as error:
        raise ImportError from error

cli.run(command)
"""
    process = started("-c", program)
    assert (process.communicate(), process.returncode) == (("", ""), 130)


def test_a_byte_that_is_not_utf_8_is_named_with_its_line(tmp_path):
    (tmp_path / "in.txt").write_bytes(b"Yes, indeed.\r\n" * 20_000 + "Zoë\n".encode("latin-1"))
    with pytest.raises(InputError, match="byte 0xEB in line 20,001"):
        list(read_lines(tmp_path / "in.txt"))


@given(st.lists(st.text("aé€😀")), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9))
def test_lines_do_not_depend_on_how_their_bytes_arrive(lines, ending, size):
    content = "".join(line + ending for line in lines).encode("utf-8-sig")
    blocks = [content[start : start + size] for start in range(0, len(content), size)]
    assert [line for burst in _split(blocks, "A pipe") for line in burst] == lines


def test_accents_are_never_sorted_as_one_long_run(monkeypatch):
    """Unicode's canonical ordering is an insertion sort."""
    import unicodedata

    lengths, normalize = [], unicodedata.normalize
    monkeypatch.setattr(unicodedata, "normalize", lambda form, text: lengths.append(len(text)) or normalize(form, text))
    assert pieces(["Zo\xeb" + "\u0301\u0316" * 20_000]) == ([b"zoe", b"|"], [])
    assert max(lengths) == 1
