"""From checkpoints to bundles with ONNX graphs."""
