"""Run our TensorRT code against stand-ins that accept only what the real bindings' signatures accept.

python -m tests.tensorrt_calls tensorrt_bindings|tensorrt_rtx BUNDLE
"""

import ctypes
import re
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from runtime.bundle import Bundle
from runtime.engines.cuda import trt
from runtime.engines.cuda.plans import Plans
from runtime.engines.cuda.signature import read_signature

called = set()


def import_bindings(name):
    """TensorRT's own libraries take gigabytes. Empty ones let its bindings load, which is all we need."""
    if name == "tensorrt_bindings":
        extension = next(Path(find_spec(name).origin).parent.glob("*.so")).read_bytes()
        entries = set(
            re.findall(rb"(?<=\0)(?:create\w+_INTERNAL|get\w*PluginRegistry|getNvOnnx\w+|initLibNv\w+)", extension)
        )
        source = b"".join(b"void %s(void) {}\n" % entry for entry in entries)
        with tempfile.TemporaryDirectory() as folder:
            for library in map(bytes.decode, set(re.findall(rb"libnv\w+\.so\.\d+", extension))):
                build = ["cc", "-shared", f"-Wl,-soname,{library}", "-o", f"{folder}/{library}", "-xc", "-"]
                subprocess.run(build, input=source, check=True)
                ctypes.CDLL(f"{folder}/{library}")
    return import_module(name)


def accepts(annotation, value):
    if isinstance(value, StandIn):
        return annotation.split(".")[-1] in [kind.__name__ for kind in value.kind.__mro__]
    kinds = {bool: "bool", int: "int|Int|Index", str: "str", bytes: "[bB]uffer", tuple: "Dims"}
    return bool(re.search(kinds.get(type(value), type(value).__name__.replace("Logger", "Logger$")), annotation))


class StandIn:
    """An object of a class of the bindings. Its methods check their arguments and return a stand-in."""

    def __init__(self, module, kind):
        self.module, self.kind = module, kind

    def __bytes__(self):
        assert self.kind.__name__ == "IHostMemory"
        return b"serialized"

    def __getattr__(self, name):
        member = getattr(self.kind, name)
        called.add(name)
        if isinstance(member, property):
            return self.result(member.fget.__doc__.split("->")[-1].strip())
        return lambda *arguments: self.call(name, member, arguments)

    def call(self, name, member, arguments):
        for parameters, result in re.findall(rf"{name}\(self: [\w.]+(.*)\) -> (\S+)", member.__doc__):
            wanted = [part.split(": ", 1)[1] for part in re.split(r", (?=\w+: )", parameters)[1:]]
            least = sum(" = " not in annotation for annotation in wanted)
            pairs = zip(wanted, arguments, strict=False)
            if least <= len(arguments) <= len(wanted) and all(accepts(a.split(" = ")[0], v) for a, v in pairs):
                return self.result(result)
        raise TypeError(f"{self.kind.__name__}.{name} does not take {arguments}:\n{member.__doc__}")

    def result(self, annotation):
        plain = {"bool": True, "int": 256, "None": None, "TensorIOMode": self.module.TensorIOMode.INPUT}
        name = re.split(r"\.|::", annotation)[-1]
        return plain[name] if name in plain else StandIn(self.module, getattr(self.module, name))


class Library:
    """The real module, but for the three classes that would need a GPU."""

    def __init__(self, module):
        self.module, self.__name__ = module, module.__name__

    def __getattr__(self, name):
        member = getattr(self.module, name)
        if name not in ("Builder", "OnnxParser", "Runtime"):
            return member

        def construct(*arguments):
            made = StandIn(self.module, member)
            made.call("__init__", member.__init__, arguments)
            return made

        return construct


def main(name, path):
    bundle = Bundle(path)
    ranges, graph = bundle.manifest.architecture.largest_sizes(), bundle.graphs("fp32")["decode"]
    backend = trt.TensorRTBackend(
        Plans(Library(import_bindings(name)), "GPU", "fp32", ranges), {"decode": graph}, "fp32"
    )
    trt._stream = lambda: 7
    sizes = ranges[0] | {"batch": 1}
    backend.bind(
        "decode", sizes, {key: torch.zeros(port.shape(sizes)) for key, port in read_signature(graph).inputs.items()}
    )()
    print(*sorted(called))


if __name__ == "__main__":
    main(*sys.argv[1:])
