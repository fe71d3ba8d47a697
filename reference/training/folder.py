"""The folder beside a bundle that holds its training's settings, checkpoints and loss log."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from runtime.errors import InputError
from runtime.files import exists, replace_file

Checkpoint = tuple[dict[str, Tensor], dict[str, Any]]


class Folder:
    """`OUT.training`. Every file in it is replaced whole or not at all.

    `describe` gives this run's settings. It reads all of the data, so it is called late, and once.
    """

    def __init__(self, out: Path, describe: Callable[[], dict[str, Any]] = dict) -> None:
        out, self._describe = out.resolve(), describe
        self.path = out.with_name(f"{out.name}.training")
        self._settings, self._checkpoints = self.path / "settings.json", self.path / "checkpoints"

    @property
    def started(self) -> bool:
        """Whether a run has left checkpoints."""
        return any(self._checkpoints.glob("*.safetensors"))

    @property
    def finished(self) -> bool:
        """Whether the stored run has written its bundle."""
        return bool(self._stored().get("finished"))

    @cached_property
    def _own(self) -> dict[str, Any]:
        return self._describe()

    def _stored(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._settings.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def differences(self) -> list[str]:
        """How the stored settings differ from this run's."""
        if not (stored := self._stored()):
            return ["settings.json is missing or damaged"]
        return [f"{key} was {stored.get(key)}, not {new}" for key, new in self._own.items() if stored.get(key) != new]

    def record(self, finished: bool = False) -> None:
        """Store this run's settings."""
        settings = self._own | ({"finished": True} if finished else {})
        self.write(self._settings.name, json.dumps(settings, indent=2).encode() + b"\n")

    def write(self, name: str, content: bytes) -> None:
        replace_file(self.path / name, content)

    def save(self, phase: str, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        apart = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        replace_file(self._file(phase), safetensors.torch.save(apart, {"facts": json.dumps(facts)}))

    def load(self, phase: str) -> Checkpoint | None:
        if not exists(path := self._file(phase)):
            return None
        try:
            with safetensors.safe_open(path, "pt") as file:
                return file.get_tensors(), json.loads(file.metadata()["facts"])
        except safetensors.SafetensorError:
            raise InputError(f"{path} is damaged. Delete it to train that phase again.") from None

    def tidy(self) -> None:
        """Remove the files that a kill cut short and, once the bundle is written, the checkpoints."""
        for path in [*self.path.rglob(".*.part"), *(self._checkpoints.glob("*.safetensors") if self.finished else [])]:
            path.unlink()

    def _file(self, phase: str) -> Path:
        return self._checkpoints / f"{'-'.join(phase.replace('/', ' ').split())}.safetensors"
