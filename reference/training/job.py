"""A whole training: the device, the other processes, the folder, and the bundle at the end."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import torch.distributed
from filelock import FileLock, Timeout
from pydantic import ValidationError

from reference.bundle.checkpoint import Checkpoint, save_bundle
from reference.bundle.writer import require_destination
from reference.training.folder import Folder
from reference.training.run import Run
from reference.training.settings import choose_settings
from runtime.bundle.manifest import IDENTITY
from runtime.catalog import part
from runtime.engines.cuda.gpu import open_gpu
from runtime.errors import InputError, TrainingError, explain


def train(
    model: str,
    out: str | PathLike[str],
    *,
    preset: str | None = None,
    config: str | PathLike[str] | None = None,
    resume: bool = False,
    device: str = "auto",
    quiet: bool = False,
    **flags: Any,
) -> None:
    """Train `model` and write its bundle to `out`. `flags` are its settings, as on the command line."""
    settings = choose_settings(model, preset, Path(config) if config else None, flags)
    out = Path(out)
    with ExitStack() as stack:
        place = stack.enter_context(_placed(device))
        folder = Folder(
            out,
            describe=lambda: {"model": model, "processes": run.processes} | settings.fingerprint(),
            note=lambda message: run.note(message),
        )
        run: Run = Run(settings.seed, place, folder, quiet)
        needed = [True]
        if not run.rank:
            require_destination(out)
            stack.enter_context(_locked(folder))
            needed[0] = _prepare(run, folder, resume, out)
        if run.processes > 1:
            torch.distributed.broadcast_object_list(needed)
        if not needed[0]:
            return
        try:
            checkpoint = train_checkpoint(model, settings, run)
        except KeyboardInterrupt:
            run.note("Interrupted. The same command with --resume goes on from the last checkpoint.")
            raise
        if not run.rank:
            folder.begin()  # for a model that needed no phase of training
            if kept := save_bundle(checkpoint, out):
                run.note(f"What {out} held before is now at {kept}.")
            folder.finish(run.history, checkpoint.provenance[IDENTITY])
            if run.history:
                run.note(f"The loss log and its plot are in {folder.path}.")


def train_checkpoint(model: str, settings: Any, run: Run) -> Checkpoint:
    """The trained model, on the CPU and ready for inference. The caller's random state is left alone."""
    with torch.random.fork_rng([run.device] if run.device.type == "cuda" else []):
        run.reseed("start")
        try:
            checkpoint: Checkpoint = part("reference", model, "training").train(settings, run)
        except ValidationError as error:
            raise InputError(f"Bad settings: {explain(error)}.") from None
        except RuntimeError as error:
            # On a CPU, PyTorch has no class for it.
            if not isinstance(error, torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
                raise
            raise TrainingError("Training ran out of memory. Lower --batch, or the model's sizes.") from None
    checkpoint.model.cpu().eval().requires_grad_(False)
    return checkpoint


def _prepare(run: Run, folder: Folder, resume: bool, out: Path) -> bool:
    """Whether there is anything to train. No checkpoint is ever overwritten by another run."""
    folder.tidy()
    if folder.started:
        if changed := folder.differences():
            raise InputError(
                f"{folder.path} holds an unfinished run with other settings ({'; '.join(changed)}). "
                "Give those settings and --resume, choose another --out, or delete that folder."
            )
        if not resume:
            raise InputError(f"{folder.path} holds an unfinished run. Add --resume, or delete that folder.")
    elif resume and folder.describes(out) and not folder.differences():
        run.note("That run has already finished.")
        return False
    elif resume:
        run.note("There is no checkpoint yet, so training starts from the beginning.")
    return True


@contextmanager
def _locked(folder: Folder) -> Iterator[None]:
    try:
        held = FileLock(folder.path / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another training is writing to {folder.path}. Choose another --out.") from None
    with held:
        yield


@contextmanager
def _placed(name: str) -> Iterator[torch.device]:
    """This process's device, having joined the other processes if `torchrun` started it."""
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if several and name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if name != "cpu" and not name.startswith("cuda"):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    device = torch.device("cpu") if name == "cpu" else open_gpu(name)
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if several and not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo" if device.type == "cpu" else "nccl")
            stack.callback(torch.distributed.destroy_process_group)
        yield device
