"""The engines that can be measured: the runtime's own, and PyTorch, which the others are compared with."""

from pathlib import Path
from typing import Annotated, Any

import typer

from runtime.bundle.config import Precision
from runtime.engines.registry import ENGINES
from runtime.models.base import Model

STANDARD = "torch"
ENGINE_NAMES = (*ENGINES, STANDARD)
ENGINE_CHOICES = f"auto, {', '.join(ENGINES)} or {STANDARD}"

AnyEngine = Annotated[str, typer.Option(help=f"{ENGINE_CHOICES}.")]


def best_device() -> str:
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def open_model[Loaded: Model[Any]](
    kind: type[Loaded], bundle: Path, engine: str, precision: Precision | None = None, threads: int | None = None
) -> Loaded:
    """`kind.load`, with PyTorch among the engines. That one chooses its threads by itself."""
    if engine != STANDARD:
        return kind.load(bundle, engine, precision=precision, threads=threads)
    from reference import TorchEngine

    return kind.load(bundle, TorchEngine.load(bundle, precision or "fp32", best_device()))
