"""The conventions by which a bundle's graphs, and their inputs and outputs, are named."""

from collections.abc import Mapping

# An output called `next_x` is input `x` after the stage has updated it. Engines update in place.
UPDATED = "next_"
# A stage called `x_pruned` gives what `x` gives with less work, but has shapes that depend on its data.
PRUNED = "_pruned"
# A graph called `x_cpu` is `x`, or `x_pruned`, in ONNX Runtime's own operators. It reads that graph as this file.
CPU = "_cpu"
WEIGHTS_FILE = "weights"


def portable(graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    """The graphs that any engine can run, a CUDA graph included."""
    return {stage: graph for stage, graph in graphs.items() if not stage.endswith((PRUNED, CPU))}
