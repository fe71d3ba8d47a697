"""The `onnx` engine: ONNX Runtime on the CPU."""
