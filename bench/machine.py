"""The hardware and the versions that a measurement belongs to."""

import platform
import re
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from runtime.process import available_cores

_PACKAGES: tuple[str, ...] = ("semlink", "torch", "triton", "onnxruntime", "numpy", "ctranslate2")
_PACKAGES += ("sacrebleu", "sionna-no-rt", "transformers", "distributed", "scikit-learn")


def describe_machine() -> dict[str, str]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    facts = {"cpu": f"{processor}, {available_cores()} cores"}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        facts["gpu"] = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
    facts["python"] = f"{platform.python_version()} on {platform.system()}"
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            facts[package] = version(package)
    return facts
