"""The one place that imports ONNX Runtime, so that its telemetry is off unless the user has chosen otherwise.

ONNX Runtime reports to Microsoft and stores a device id by default. Only this variable stops all of that, and only if
it is set before the library starts (see `Privacy.md` in its package).
"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

__all__ = ["onnxruntime"]
