"""Exported graphs on a GPU: one driver, with TensorRT or ONNX Runtime's CUDA provider behind it."""
