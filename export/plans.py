"""Building a bundle's TensorRT plans ahead of their first use."""

from pathlib import Path

import torch

from runtime.bundle import Bundle
from runtime.engines.cuda.gpu import open_gpu
from runtime.engines.cuda.plans import load_library, plans_for
from runtime.engines.graphs import portable


def require_builder() -> None:
    load_library(torch.cuda.is_available())


def build_plans(bundle: Bundle) -> set[Path]:
    """Build plans for the current GPU, or with none, portable ones. Returns where they are."""
    gpu = open_gpu(None) if torch.cuda.is_available() else None
    folders = set()
    for precision in bundle.manifest.graphs:
        if precision != "int8":
            plans = plans_for(bundle.manifest.architecture, precision, gpu)
            plans.get(portable(bundle.graphs(precision)))
            folders.add(plans.folder)
    return folders
