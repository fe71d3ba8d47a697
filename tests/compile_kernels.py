"""Compile every kernel for a GPU that need not be there, and print what each takes as JSON.

python -m tests.compile_kernels 90 [WIDTH]
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.errors import OutOfResources

from reference import DeepSC
from reference.models.deepsc.network import DraftHead
from runtime.bundle.config import LayerConfig, Shortcuts
from runtime.engines.fused.passes import LinkPasses, Passes
from runtime.engines.fused.settings import Settings
from runtime.engines.fused.shape import Shape
from runtime.engines.fused.weights import PackedWeights
from runtime.engines.fused.workspace import Workspace
from runtime.models.deepsc.config import Config

# The most shared memory for one block, from the CUDA programming guide's table of compute capabilities.
SHARED_BYTES = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}


def compile_only(capability):
    """From now on a launch only compiles its kernel, and adds a row to the returned report."""

    class Driver:
        get_current_device = staticmethod(lambda: 0)
        get_current_stream = staticmethod(lambda device: 0)
        get_current_target = staticmethod(lambda: GPUTarget("cuda", capability, 32))

    report = {}

    def compile_kernel(kernel, *arguments, grid, warmup, **options):
        compiled = run(kernel, *arguments, grid=grid, warmup=True, **options)
        if compiled.metadata.shared > SHARED_BYTES[capability]:
            raise OutOfResources(compiled.metadata.shared, SHARED_BYTES[capability], "shared memory")
        if compiled.hash not in report:
            with tempfile.NamedTemporaryFile() as file:
                file.write(compiled.asm["cubin"])
                file.flush()
                usage = subprocess.check_output(
                    [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
                )
            registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
            name, shared = kernel.__name__, compiled.metadata.shared
            report[compiled.hash] = {"kernel": name, "registers": registers, "stack": stack, "shared": shared}

    triton.runtime.driver.set_active(Driver())
    run, triton.JITFunction.run = triton.JITFunction.run, compile_kernel
    return report


def compile_all(capability, width):
    report = compile_only(capability)
    config = Config(vocabulary=4000, layer=LayerConfig(width=width), encoder_layers=2, decoder_layers=2)
    model, shortcuts = DeepSC(config), Shortcuts(shortlist=1024, guess_width=512)
    model.guess = DraftHead(config, 512)
    shape, cpu = Shape.of(config, capability >= 90), torch.device("cpu")
    weights = PackedWeights({k: v.numpy() for k, v in model.state_dict().items()}, config, shortcuts, shape, cpu)
    passes = LinkPasses(config, shortcuts, shape, weights, Workspace(shape, 2, shape.span, cpu), Settings())
    port = passes.space.host
    for bucket in (1, 8192) if width == 128 else (1024,):
        passes.begin(port, bucket)
        passes.transmit(bucket)
        passes.receive(port, bucket, 1)
        passes.greedy_pass(port, bucket, bucket, 1)
        passes.receive(port, min(bucket, 1024), 4)
        passes.beam_pass(port, min(bucket, 1024), min(bucket, 1024), 1, 4)
    if width != 128:  # the translator's own steps
        Passes.transmit(passes, 1024)
        Passes._remember(passes, passes.space.tallies[0], 1024, 1)
    return list(report.values())


if __name__ == "__main__":
    print(json.dumps(compile_all(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 128), indent=1))
