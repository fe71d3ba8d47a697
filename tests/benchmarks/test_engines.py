"""The measurements of `python -m bench`, for pytest-benchmark: `make bench-pytest`."""

import pytest

from bench.parity import compare
from bench.speed.systems import Case, Spec, TimedLink, open_link
from bench.speed.timing import batches
from bench.speed.worker import peak_memory
from bench.workload import SAMPLES
from tests.conftest import needs_gpu, standard

pytestmark = pytest.mark.parametrize("name", ["torch", "onnx", pytest.param("fused", marks=needs_gpu)])


def test_load(benchmark, shipped, name):
    benchmark.group = "load"
    assert benchmark.pedantic(open_link, (shipped, Spec(name)), rounds=3).engine == name


@pytest.mark.parametrize("batch", [1, 8, 64, 1024])
def test_send(benchmark, shipped, name, batch):
    engine, case = TimedLink(open_link(shipped, Spec(name))), Case()
    frames = engine.link.tokenize(SAMPLES.read_text("utf-8").splitlines())[0]
    (send,), inputs = engine.variants(case, batch, 0), batches(frames, batch)
    benchmark.group = f"batch {batch}"
    benchmark.pedantic(send, setup=lambda: ((next(inputs),), {}), rounds=max(3, 200 // batch), warmup_rounds=2)

    answers = standard(shipped).answers(frames[: max(batch, 32)], case)
    outputs = engine.link.transmit_tokens(frames[: max(batch, 32)]).symbols, engine.link.receive_tokens(answers[1])
    parity = compare(standard(shipped), answers, engine.precision, *outputs, beam=1)
    rate = batch / benchmark.stats["mean"]
    benchmark.extra_info.update(parity._asdict(), frames_per_s=rate, process_peak_bytes=peak_memory())
    assert parity.passed
